//! From keys, trust and a policy to rustls's configurations.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};

use super::names::parse;
use super::trust::Trust;
use super::{Certificates, OwnKey};

const VERSIONS: [(&str, &SupportedProtocolVersion); 2] = [("TLSv1.2", &TLS12), ("TLSv1.3", &TLS13)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientAuth {
    #[default]
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Under Java's names, as are the suites. An empty list allows all.
    pub versions: Vec<String>,
    pub cipher_suites: Vec<String>,
    pub client_auth: ClientAuth,
    /// Whether the certificate of a node that is dialled must name its host.
    pub checks_host: bool,
}

pub struct Setup {
    /// `None` without a key.
    pub(super) server: Option<Arc<ServerConfig>>,
    pub(super) client: Result<Arc<ClientConfig>, &'static str>,
    own: Option<Arc<CertifiedKey>>,
    trust: Option<Arc<Trust>>,
}

fn name_of(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

impl Policy {
    /// The versions and suites that it names, and that will never be used.
    pub fn unsupported(&self) -> Vec<&str> {
        let suites = Vec::from_iter(ring::ALL_CIPHER_SUITES.iter().map(name_of));
        let is_known =
            |name: &&String| suites.contains(name) || VERSIONS.iter().any(|it| it.0 == *name);
        let named = self.versions.iter().chain(&self.cipher_suites);
        named.filter(|name| !is_known(name)).map(String::as_str).collect()
    }
}

impl Setup {
    pub fn new(
        policy: &Policy,
        own: Option<OwnKey>,
        trusted: Option<Certificates>,
    ) -> Result<Self, String> {
        let allows =
            |list: &[String], name: &str| list.is_empty() || list.iter().any(|it| it == name);
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but needs no cmake")]
        let mut provider = ring::default_provider();
        provider.cipher_suites.retain(|suite| allows(&policy.cipher_suites, &name_of(suite)));
        let versions = VERSIONS.into_iter().filter(|it| allows(&policy.versions, it.0));
        let (versions, provider) = (Vec::from_iter(versions.map(|it| it.1)), Arc::new(provider));
        let no_suite = |_| "ssl.enabled.protocols and ssl.cipher.suites leave nothing to use: allow TLSv1.2 or TLSv1.3, with ECDHE and GCM or ChaCha20";
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(no_suite)?;
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(no_suite)?;

        let own = own.map(|own| certify(own, &provider)).transpose()?;
        let trust = trusted.map(|all| Trust::new(all, policy, provider)).transpose()?;
        let resolver = own.clone().map(|own| Arc::new(SingleCertAndKey::from(own)));
        let server = match (policy.client_auth, &trust) {
            (ClientAuth::None, _) => server.with_no_client_auth(),
            (_, Some(trust)) => server.with_client_cert_verifier(trust.clone()),
            (_, None) => {
                return Err("clients' certificates cannot be checked without a truststore".into());
            }
        };
        // No session is resumed, so each connection meets the certificates and the trust of its time.
        let server = resolver.clone().map(|resolver| {
            let mut config = server.with_cert_resolver(resolver);
            (config.session_storage, config.send_tls13_tickets) =
                (Arc::new(NoServerSessionStorage {}), 0);
            Arc::new(config)
        });
        let client = trust
            .clone()
            .ok_or("there is no truststore to check its certificate with")
            .map(|trust| {
                let builder = client.dangerous().with_custom_certificate_verifier(trust);
                let mut config = match resolver {
                    Some(resolver) => builder.with_client_cert_resolver(resolver),
                    None => builder.with_no_client_auth(),
                };
                config.resumption = Resumption::disabled();
                Arc::new(config)
            });
        Ok(Self { server, client, own, trust })
    }

    pub fn can_serve(&self) -> bool {
        self.server.is_some()
    }

    pub fn can_dial(&self) -> bool {
        self.client.is_ok()
    }

    /// Why others would refuse the own certificate. With `by_own_trust`, they trust as this node does.
    pub fn flaw(&self, now_ms: i64, by_own_trust: bool) -> Option<String> {
        let chain = &self.own.as_ref()?.cert;
        let validity = parse(&chain[0]).ok()?.validity().clone();
        if !(validity.not_before.timestamp()..=validity.not_after.timestamp())
            .contains(&(now_ms / 1000))
        {
            return Some(format!(
                "the certificate is valid only from {} to {}",
                validity.not_before, validity.not_after
            ));
        }
        let refusal =
            self.trust.as_ref().filter(|_| by_own_trust)?.refusal_of_node(chain, now_ms)?;
        Some(format!("this node's own truststore refuses the certificate: {refusal}"))
    }
}

fn certify(
    OwnKey { chain, key }: OwnKey,
    provider: &CryptoProvider,
) -> Result<Arc<CertifiedKey>, String> {
    let key = (provider.key_provider.load_private_key(key))
        .map_err(|_| "the key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")?;
    let certificate = parse(chain.first().ok_or("the key has no certificate")?)?;
    if key.public_key().is_some_and(|public| *public != *certificate.public_key().raw) {
        return Err("the key does not belong to the first certificate".into());
    }
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}
