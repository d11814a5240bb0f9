//! No file of keys or certificates, however damaged, panics the node that reads it.

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::{CertifiedKey, generate_simple_self_signed};
use tidemark_rpc::sasl::KeySet;
use tidemark_rpc::tls::{Certificates, OwnKey, Policy, Setup};

/// Whether it holds a key, and whether it holds trust.
fn load(bytes: &[u8], password: Option<&str>) -> (bool, bool) {
    let (own, trusted) =
        (OwnKey::read(bytes, password, None).ok(), Certificates::read(bytes, password).ok());
    let setup = Setup::new(&Policy::default(), own, trusted);
    setup.map_or((false, false), |setup| {
        setup.flaw(0, true);
        (setup.can_serve(), setup.can_dial())
    })
}

/// Each shorter form, and each with one byte changed.
fn damaged(whole: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..whole.len()).flat_map(|at| {
        let changed = |byte| [&whole[..at], &[byte], &whole[at + 1..]].concat();
        [whole[..at].to_vec(), changed(whole[at] ^ 1), changed(0), changed(0xff)]
    })
}

#[test]
fn damage_is_an_error_at_worst() {
    let CertifiedKey { cert, signing_key } = generate_simple_self_signed(["node".into()]).unwrap();
    let pem = signing_key.serialize_pem() + &cert.pem();

    let key = PrivateKey::from_der(&signing_key.serialize_der()).unwrap();
    let chain =
        PrivateKeyChain::new([1u8].as_slice(), key, [Certificate::from_der(cert.der()).unwrap()]);
    let mut store = KeyStore::new();
    store.add_entry("node", KeyStoreEntry::PrivateKeyChain(chain));
    let pkcs12 = store.writer("pw").mac_iterations(1).encryption_iterations(1).write().unwrap();

    // One trusted certificate, and a checksum that is not looked at without a password.
    let head = b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\x01\0\0\0\x02\0\x01a\0\0\0\0\0\0\0\0\0\x05X.509";
    let jks = [head, &(cert.der().len() as u32).to_be_bytes()[..], cert.der(), &[0; 20]].concat();

    for (whole, password, has_key) in
        [(pem.into_bytes(), None, true), (pkcs12, Some("pw"), true), (jks, None, false)]
    {
        assert_eq!(load(&whole, password), (has_key, true));
        let refused =
            damaged(&whole).filter(|bytes| load(bytes, password) == (false, false)).count();
        assert!(refused > whole.len() / 2);
    }

    let keys = br#"{"keys":[{"kty":"RSA","n":"AAEC","e":"AQAB"},{"kty":"EC","crv":"P-256","x":"","y":"AA"}]}"#;
    assert!(KeySet::parse(keys).is_ok());
    assert!(damaged(keys).filter(|bytes| KeySet::parse(bytes).is_err()).count() >= keys.len());
}
