//! A listener's keys and trust: reading them, and following their files.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use broker::Broker;
use host::Host;
use metadata::settings::{ListenerSettings, NodeConfig, Protocol, SettingsError};
use rpc::tls::{Certificates, ClientAuth, NameRules, OwnKey, Policy, Setup, Tls};
use tracing::{info, warn};

const KEYSTORE: &str = "ssl.keystore.location";
const TRUSTSTORE: &str = "ssl.truststore.location";
const CLIENT_AUTH: &str = "ssl.client.auth";
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_MS: i64 = 60_000;
/// Where Debian, Red Hat, SUSE and Alpine keep the authorities of the public internet.
const SYSTEM_TRUST: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub struct Stores {
    pub listener: String,
    pub policy: Policy,
    tls: Arc<Tls>,
    /// Other nodes come by it, and trust as this one does.
    is_for_nodes: bool,
    /// As last seen, whether they were good or not.
    seen: Result<Contents, SettingsError>,
    /// When those that were not good are tried again.
    retry_from_ms: Option<i64>,
}

/// Each with the setting that it came by.
#[derive(Clone, PartialEq)]
struct Contents {
    own: Option<(&'static str, Vec<u8>)>,
    trusted: Option<(&'static str, Vec<u8>)>,
}

/// The certificates that the system trusts, as PEM.
pub fn system_trust(host: &Host) -> Option<Vec<u8>> {
    SYSTEM_TRUST.iter().find_map(|path| host.files.read(Path::new(path)).ok())
}

impl Contents {
    fn read(host: &Host, settings: &ListenerSettings<'_>) -> Result<Self, SettingsError> {
        let read = |location, kind, inline: &[&'static str]| {
            let texts = Vec::from_iter(inline.iter().filter_map(|key| settings.get(key)));
            let kinds = ["PEM", "PKCS12", "JKS"];
            if !settings
                .get(kind)
                .is_none_or(|it| kinds.iter().any(|known| known.eq_ignore_ascii_case(it)))
            {
                return Err(settings.error(
                    kind,
                    "there is no such store",
                    "use PEM, PKCS12 or JKS",
                ));
            }
            // A listener's own comes before a general one in the other form.
            let is_own = |key| settings.is_set_for_listener(key);
            match settings.get(location) {
                Some(_) if !texts.is_empty() && is_own(location) == is_own(inline[0]) => Err(
                    settings.error(location, format!("{} is set as well", inline[0]), "keep one"),
                ),
                Some(path) if texts.is_empty() || is_own(location) => {
                    match host.files.read(Path::new(path)) {
                        Ok(bytes) => Ok(Some((location, bytes))),
                        Err(error) => Err(settings.error(
                            location,
                            format!("it cannot be read ({error})"),
                            "correct the path or its rights",
                        )),
                    }
                }
                _ => Ok((!texts.is_empty()).then(|| (inline[0], texts.join("\n").into_bytes()))),
            }
        };
        Ok(Self {
            own: read(
                KEYSTORE,
                "ssl.keystore.type",
                &["ssl.keystore.key", "ssl.keystore.certificate.chain"],
            )?,
            trusted: read(TRUSTSTORE, "ssl.truststore.type", &["ssl.truststore.certificates"])?,
        })
    }

    fn setup(
        &self,
        host: &Host,
        settings: &ListenerSettings<'_>,
        policy: &Policy,
        is_for_nodes: bool,
    ) -> Result<Setup, SettingsError> {
        let faulty = |key| move |why: String| settings.error(key, why, "correct it");
        let (password, key_password) =
            (settings.get("ssl.keystore.password"), settings.get("ssl.key.password"));
        let own = self
            .own
            .as_ref()
            .map(|(key, bytes)| OwnKey::read(bytes, password, key_password).map_err(faulty(*key)));
        let password = settings.get("ssl.truststore.password");
        let trusted = match &self.trusted {
            Some((key, bytes)) => Some(Certificates::read(bytes, password).map_err(faulty(*key))?),
            // Every public authority could then name users.
            None if policy.client_auth != ClientAuth::None => {
                return Err(settings.error(
                    TRUSTSTORE,
                    "clients' certificates cannot be checked",
                    "name those who may sign them",
                ));
            }
            None if !is_for_nodes => None,
            None => system_trust(host).and_then(|pem| Certificates::read(&pem, None).ok()),
        };
        Setup::new(policy, own.transpose()?, trusted)
            .map_err(faulty(self.own.as_ref().map_or(KEYSTORE, |it| it.0)))
    }
}

fn policy(settings: &ListenerSettings<'_>, protocol: Protocol) -> Result<Policy, SettingsError> {
    const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";
    let classes = [
        "ssl.engine.factory.class",
        "ssl.provider",
        "security.providers",
        "ssl.secure.random.implementation",
    ];
    settings.refuse_classes(&classes, &[])?;
    let algorithms = ["ssl.keymanager.algorithm", "ssl.trustmanager.algorithm"];
    settings.refuse_classes(&algorithms, &["SunX509", "NewSunX509", "PKIX", "X509", "X.509"])?;
    let client_auth = match settings.get(CLIENT_AUTH) {
        _ if protocol.has_sasl && !settings.is_set_for_listener(CLIENT_AUTH) => ClientAuth::None,
        Some("required") => ClientAuth::Required,
        Some("requested") => ClientAuth::Requested,
        _ => ClientAuth::None,
    };
    if settings.get(HOST_CHECK).is_some_and(|it| !it.eq_ignore_ascii_case("https")) {
        return Err(settings.error(
            HOST_CHECK,
            "there is no such check",
            "use https, or leave it empty",
        ));
    }
    Ok(Policy {
        versions: settings.list("ssl.enabled.protocols"),
        cipher_suites: settings.list("ssl.cipher.suites"),
        client_auth,
        checks_host: settings.get(HOST_CHECK).is_some(),
    })
}

impl Stores {
    /// Blocking.
    pub fn load(
        host: &Host,
        settings: &ListenerSettings<'_>,
        protocol: Protocol,
        is_for_nodes: bool,
    ) -> Result<Self, SettingsError> {
        const RULES: &str = "ssl.principal.mapping.rules";
        let rules = NameRules::parse(settings.get(RULES).unwrap_or_default());
        let rules = rules.map_err(|why| settings.error(RULES, why, "correct it"))?;
        let (policy, contents) = (policy(settings, protocol)?, Contents::read(host, settings)?);
        let tls = Arc::new(Tls::new(contents.setup(host, settings, &policy, is_for_nodes)?, rules));
        Ok(Self {
            listener: settings.name.to_owned(),
            policy,
            tls,
            is_for_nodes,
            seen: Ok(contents),
            retry_from_ms: None,
        })
    }

    pub fn for_serving(&self, settings: &ListenerSettings<'_>) -> Result<Arc<Tls>, SettingsError> {
        let lack =
            || settings.error(KEYSTORE, "TLS needs a key and a certificate", "name their file");
        self.tls.setup().can_serve().then(|| self.tls.clone()).ok_or_else(lack)
    }

    pub fn for_dialling(&self, settings: &ListenerSettings<'_>) -> Result<Arc<Tls>, SettingsError> {
        let lack = || {
            settings.error(
                TRUSTSTORE,
                "other nodes cannot be checked",
                "name those who sign their certificates",
            )
        };
        self.tls.setup().can_dial().then(|| self.tls.clone()).ok_or_else(lack)
    }

    pub fn warnings(&self, host: &Host, settings: &ListenerSettings<'_>) -> Vec<String> {
        let is_asked = settings.get(CLIENT_AUTH).is_some_and(|it| it != "none");
        let unasked = (is_asked && self.policy.client_auth == ClientAuth::None).then(|| {
            let prefix = format!("listener.name.{}", self.listener.to_lowercase());
            format!(
                "no client is asked for a certificate: with SASL that takes {prefix}.{CLIENT_AUTH}"
            )
        });
        let unsupported = self.policy.unsupported().join(", ");
        let unsupported = (!unsupported.is_empty())
            .then(|| format!("{} will not be used", protocol::quoted(&unsupported)));
        let flaw = self.tls.setup().flaw(host.clock.wall_ms(), self.is_for_nodes);
        unsupported
            .into_iter()
            .chain(unasked)
            .chain(flaw)
            .map(|it| format!("for listener {}, {it}", self.listener))
            .collect()
    }

    /// Blocking.
    fn reload(&mut self, host: &Host, settings: &ListenerSettings<'_>) {
        let (contents, now_ms) = (Contents::read(host, settings), host.clock.wall_ms());
        if contents == self.seen && self.retry_from_ms.is_none_or(|from_ms| now_ms < from_ms) {
            return;
        }
        (self.seen, self.retry_from_ms) = (contents.clone(), None);
        let old = self.tls.setup();
        let by_own_trust = self.is_for_nodes && old.flaw(now_ms, true).is_none();
        let new = contents
            .and_then(|it| it.setup(host, settings, &self.policy, self.is_for_nodes))
            .and_then(|new| {
                let lack =
                    (old.can_serve() && !new.can_serve()).then(|| "there is no key".to_owned());
                match lack.or_else(|| new.flaw(now_ms, by_own_trust)) {
                    Some(flaw) => Err(settings.error(KEYSTORE, flaw, "replace it again")),
                    None => Ok(new),
                }
            });
        match new {
            Ok(new) => {
                self.tls.replace(new);
                info!("listener {} has new keys or trust", self.listener);
            }
            Err(error) => {
                warn!("keeping the old keys and trust: {error}");
                // A certificate from a clock that runs ahead soon becomes valid.
                self.retry_from_ms = Some(now_ms + RETRY_MS);
            }
        }
    }
}

/// It compares contents, as a time stamp does not show a link that is swapped.
pub async fn follow_files(
    host: Host,
    config: NodeConfig,
    broker: Option<Arc<Broker>>,
    mut all: Vec<Stores>,
) {
    let config = Arc::new(config);
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let image = broker.as_ref().map(|broker| broker.image()).unwrap_or_default();
        let (own_host, config) = (host.clone(), config.clone());
        let look = move || {
            for stores in &mut all {
                let (name, asked) = (stores.listener.clone(), RefCell::default());
                stores.reload(
                    &own_host,
                    &ListenerSettings::new(image.layers(&config), &name, &asked),
                );
            }
            all
        };
        all = host.blocking(look).await;
    }
}
