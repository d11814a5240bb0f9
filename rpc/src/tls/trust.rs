//! Judging the other end's certificate. It is rustls's verdict, with two things that Java allows: a
//! certificate that is itself in the truststore, and a host that only the common name gives.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::extensions::GeneralName;
use x509_parser::x509::X509Version;

use super::names::parse;
use super::{Certificates, ClientAuth, Policy};

#[derive(Debug)]
pub struct Trust {
    trusted: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    /// `None` without an authority.
    of_clients: Option<Arc<dyn ClientCertVerifier>>,
    /// By which a client picks its certificate.
    issuers: Vec<DistinguishedName>,
    provider: Arc<CryptoProvider>,
    client_auth: ClientAuth,
    checks_host: bool,
}

impl Trust {
    pub fn new(
        Certificates(trusted): Certificates,
        policy: &Policy,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<Self>, String> {
        let mut roots = RootCertStore::empty();
        let mut issuers = Vec::new();
        for der in &trusted {
            let Ok(certificate) = parse(der) else { continue };
            // Any other vouches only for itself, or its holder could name any user.
            let is_authority = certificate.is_ca()
                || (certificate.version() == X509Version::V1
                    && certificate.issuer() == certificate.subject());
            roots.add_parsable_certificates(is_authority.then(|| der.clone()));
            let issuer = if is_authority { certificate.subject() } else { certificate.issuer() };
            issuers.push(issuer.as_raw().to_vec().into());
        }
        if issuers.is_empty() {
            return Err("the truststore holds no sound certificate".into());
        }
        let (roots, &Policy { client_auth, checks_host, .. }) = (Arc::new(roots), policy);
        let of_clients =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build();
        let of_clients = of_clients.ok();
        Ok(Arc::new(Self {
            trusted,
            roots,
            of_clients,
            issuers,
            provider,
            client_auth,
            checks_host,
        }))
    }

    fn is_pinned(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
        let is_valid = |it: x509_parser::certificate::X509Certificate<'_>| {
            (it.validity().not_before.timestamp()..=it.validity().not_after.timestamp())
                .contains(&(now.as_secs() as i64))
        };
        self.trusted.iter().any(|it| it == certificate) && parse(certificate).is_ok_and(is_valid)
    }

    fn verify_issuer(
        &self,
        first: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.is_pinned(first, now) {
            return Ok(());
        }
        let algorithms = self.provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(first)?,
            &self.roots,
            rest,
            now,
            algorithms,
        )
    }

    /// A node shows its certificate as a server, and as a client where those are asked for one.
    pub fn refusal_of_node(&self, chain: &[CertificateDer<'_>], now_ms: i64) -> Option<Error> {
        let now = UnixTime::since_unix_epoch(Duration::from_millis(now_ms.max(0) as u64));
        let (first, rest) = chain.split_first()?;
        let as_client = || {
            self.verify_client_cert(first, rest, now)
                .err()
                .filter(|_| self.client_auth != ClientAuth::None)
        };
        self.verify_issuer(first, rest, now).err().or_else(as_client)
    }
}

/// It counts only in a certificate that lists no DNS name.
fn has_common_name(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> bool {
    let (Ok(certificate), ServerName::DnsName(host)) = (parse(certificate), host) else {
        return false;
    };
    let Ok(listed) = certificate.subject_alternative_name() else { return false };
    let lists_dns = listed.is_some_and(|it| {
        it.value.general_names.iter().any(|it| matches!(it, GeneralName::DNSName(_)))
    });
    let name = certificate.subject().iter_common_name().last().and_then(|it| it.as_str().ok());
    !lists_dns && name.is_some_and(|name| name.eq_ignore_ascii_case(host.as_ref()))
}

macro_rules! signatures_as_usual {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls12_signature(message, certificate, signed, algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature(message, certificate, signed, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        first: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify_issuer(first, rest, now)?;
        if self.checks_host && !has_common_name(first, host) {
            verify_server_name(&ParsedCertificate::try_from(first)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signatures_as_usual!();
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.client_auth == ClientAuth::Required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        first: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match &self.of_clients {
            _ if self.is_pinned(first, now) => Ok(ClientCertVerified::assertion()),
            Some(verifier) => verifier.verify_client_cert(first, rest, now),
            None => Err(rustls::CertificateError::UnknownIssuer.into()),
        }
    }

    signatures_as_usual!();
}
