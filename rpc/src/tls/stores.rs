//! Keys and certificates out of PEM, PKCS12 and JKS. As in Java, the contents tell which it is.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::jks;

const WRONG_KEY_PASSWORD: &str = "the key cannot be decrypted: check ssl.key.password";

pub struct OwnKey {
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) key: PrivateKeyDer<'static>,
}

pub struct Certificates(pub(super) Vec<CertificateDer<'static>>);

/// A key or a trusted certificate.
pub(super) struct Entry {
    /// In a JKS file it is still encrypted.
    pub key: Option<Vec<u8>>,
    pub chain: Vec<Vec<u8>>,
}

impl OwnKey {
    /// The store's first key. Without a password of its own, it has the store's.
    pub fn read(
        bytes: &[u8],
        password: Option<&str>,
        key_password: Option<&str>,
    ) -> Result<Self, String> {
        let key_password = key_password.or(password).unwrap_or_default();
        if let Some(blocks) = pem_blocks(bytes)? {
            return Self::from_pem(blocks, key_password);
        }
        let is_jks = jks::is_one(bytes);
        let keys = entries(bytes, password)?.into_iter().find_map(|it| Some((it.key?, it.chain)));
        let (key, chain) = keys.ok_or("it holds no private key")?;
        let key =
            if is_jks { jks::decrypt(&key, key_password).ok_or(WRONG_KEY_PASSWORD)? } else { key };
        Ok(Self {
            chain: chain.into_iter().map(Into::into).collect(),
            key: PrivateKeyDer::Pkcs8(key.into()),
        })
    }

    fn from_pem(blocks: Vec<Block>, password: &str) -> Result<Self, String> {
        let (chain, others): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|it| it.0 == "CERTIFICATE");
        let (label, der) = others
            .into_iter()
            .find(|it| it.0.ends_with("PRIVATE KEY"))
            .ok_or("it holds no private key")?;
        let key = match &*label {
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(der.into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(der.into()),
            "ENCRYPTED PRIVATE KEY" => {
                let sealed = EncryptedPrivateKeyInfoRef::try_from(&der[..])
                    .map_err(|_| "the key's encryption is not supported: convert it with `openssl pkcs8 -topk8 -v2 aes256`")?;
                let key = sealed.decrypt(password).map_err(|_| WRONG_KEY_PASSWORD)?;
                PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into())
            }
            _ => PrivateKeyDer::Pkcs8(der.into()),
        };
        Ok(Self { chain: chain.into_iter().map(|it| it.1.into()).collect(), key })
    }
}

impl Certificates {
    /// As in Java, the certificate of a key counts too.
    pub fn read(bytes: &[u8], password: Option<&str>) -> Result<Self, String> {
        let all: Vec<_> = match pem_blocks(bytes)? {
            Some(blocks) => {
                blocks.into_iter().filter(|it| it.0 == "CERTIFICATE").map(|it| it.1).collect()
            }
            None => entries(bytes, password)?
                .into_iter()
                .filter_map(|it| it.chain.into_iter().next())
                .collect(),
        };
        if all.is_empty() {
            return Err("it holds no trusted certificate".into());
        }
        Ok(Self(all.into_iter().map(Into::into).collect()))
    }
}

fn entries(bytes: &[u8], password: Option<&str>) -> Result<Vec<Entry>, String> {
    if jks::is_one(bytes) {
        return jks::entries(bytes, password).map_err(Into::into);
    }
    let store =
        KeyStore::from_pkcs12(bytes, password.unwrap_or_default(), Pkcs12ImportPolicy::Strict);
    let store = store.map_err(|error| match error {
        p12_keystore::error::Error::MacError(_) => {
            "the password is wrong, or the file is damaged".to_owned()
        }
        other => format!("it is not PEM, PKCS12 or JKS ({other})"),
    })?;
    let entries = store.entries().filter_map(|(_, entry)| match entry {
        KeyStoreEntry::PrivateKeyChain(own) => Some(Entry {
            key: Some(own.key().as_der().to_vec()),
            chain: own.certs().iter().map(|it| it.as_der().to_vec()).collect(),
        }),
        KeyStoreEntry::Certificate(it) => {
            Some(Entry { key: None, chain: vec![it.as_der().to_vec()] })
        }
        KeyStoreEntry::Secret(_) => None,
    });
    Ok(entries.collect())
}

/// A label and its bytes.
type Block = (String, Vec<u8>);

/// `None` if it is not PEM. Line breaks may be missing, as they are in a setting's value.
fn pem_blocks(bytes: &[u8]) -> Result<Option<Vec<Block>>, &'static str> {
    let text = String::from_utf8_lossy(bytes);
    let blocks = text.split("-----BEGIN ").skip(1).map(|block| {
        let (label, rest) = block.split_once("-----")?;
        let (body, _) = rest.split_once(&format!("-----END {label}-----"))?;
        Some((
            label.to_owned(),
            BASE64_STANDARD.decode(String::from_iter(body.split_whitespace())).ok()?,
        ))
    });
    let blocks: Option<Vec<_>> = blocks.collect();
    let blocks = blocks
        .ok_or("its PEM is cut short or malformed, or has an encryption from before PKCS8")?;
    Ok(Some(blocks).filter(|it| !it.is_empty()))
}
