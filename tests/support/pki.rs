//! Certificates for tests.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn named(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string()))).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = named(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// With an ordinary certificate.
    pub fn posing(name: &str) -> Self {
        Self(
            CertifiedIssuer::self_signed(named(name, &["127.0.0.1"]), KeyPair::generate().unwrap())
                .unwrap(),
        )
    }

    pub fn key_pem(&self) -> String {
        self.0.key().serialize_pem()
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A key and then its certificate for 127.0.0.1, as PEM.
    pub fn issue(&self, name: &str) -> String {
        self.issue_with(name, &["127.0.0.1"], |_| {})
    }

    pub fn issue_with(
        &self,
        name: &str,
        hosts: &[&str],
        change: impl FnOnce(&mut CertificateParams),
    ) -> String {
        let (key, mut params) = (KeyPair::generate().unwrap(), named(name, hosts));
        change(&mut params);
        key.serialize_pem() + &params.signed_by(&key, &self.0).unwrap().pem()
    }

    /// For a client that trusts this authority, and perhaps shows what one has issued.
    pub fn client(&self, own: Option<&str>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        Arc::new(match own.map(str::as_bytes) {
            None => builder.with_no_client_auth(),
            Some(pem) => {
                let chain = vec![CertificateDer::from_pem_slice(pem).unwrap()];
                builder
                    .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(pem).unwrap())
                    .unwrap()
            }
        })
    }
}

/// In one step, as a renewal does it.
pub fn replace_file(path: &Path, contents: &str) {
    let draft = path.with_added_extension("new");
    fs::write(&draft, contents).unwrap();
    fs::rename(draft, path).unwrap();
}
