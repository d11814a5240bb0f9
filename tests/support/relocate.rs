//! Running example files on free ports.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::Sandbox;

const LOOPBACK: &str = "127.0.0.1:";

/// Moves each address to a free one, and the same to the same, so that the files must still agree.
pub fn relocate(
    text: &str,
    moved: &mut BTreeMap<u16, SocketAddr>,
    sandbox: &mut Sandbox,
) -> String {
    let mut pieces = text.split(LOOPBACK);
    let mut relocated = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (port, rest) = piece.split_at(piece.find(|it: char| !it.is_ascii_digit()).unwrap());
        let address = moved.entry(port.parse().unwrap()).or_insert_with(|| sandbox.address());
        relocated += &format!("{address}{rest}");
    }
    assert_eq!(text.matches("://").count(), text.matches(&format!("://{LOOPBACK}")).count());
    relocated
}
