//! Under TLS the proxy cannot read Hello. So each node offers a cipher suite that no other does.

use crate::proxy::Dialler;

/// For nodes 1 to 6. None is ever chosen, as TLS 1.3 comes first.
const SUITES: [(u16, &str); 6] = [
    (0xc02b, "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
    (0xc02c, "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"),
    (0xc02f, "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
    (0xc030, "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"),
    (0xcca8, "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"),
    (0xcca9, "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"),
];
/// The first byte of a handshake.
pub const HANDSHAKE: u8 = 0x16;
/// The headers of the record and the message, the version, and the random bytes.
const FIXED_BYTES: usize = 5 + 4 + 2 + 32;

pub fn setting_of(node: i32) -> String {
    format!("ssl.cipher.suites=TLS_AES_128_GCM_SHA256,{}", SUITES[node as usize - 1].1)
}

pub fn dialler(client_hello: &[u8]) -> Dialler {
    let after_session = &client_hello[FIXED_BYTES + 1 + usize::from(client_hello[FIXED_BYTES])..];
    let numbers =
        Vec::from_iter(after_session.as_chunks().0.iter().map(|&it| u16::from_be_bytes(it)));
    let offered = &numbers[1..][..usize::from(numbers[0]) / 2];
    let nodes = (1..).zip(SUITES).filter(|(_, suite)| offered.contains(&suite.0));
    match Vec::from_iter(nodes)[..] {
        [(id, _)] => Dialler::Node(id),
        _ => Dialler::Client,
    }
}
