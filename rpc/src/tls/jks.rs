//! Java's older store of keys.

use bytes::Buf;
use ring::digest::{Digest, SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use subtle::ConstantTimeEq;
use x509_parser::der_parser::parse_der;

use super::stores::Entry;

/// The magic number, and version 2.
const START: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
/// The format mixes these words into its checksum.
const CHECKSUM_WORDS: &[u8] = b"Mighty Aphrodite";
const KEY_TAG: u32 = 1;
const CERTIFICATE_TAG: u32 = 2;

pub fn is_one(bytes: &[u8]) -> bool {
    bytes.starts_with(&START)
}

fn hash(password: &str, bytes: &[u8]) -> Digest {
    let password = password.encode_utf16().flat_map(u16::to_be_bytes);
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &Vec::from_iter(password.chain(bytes.iter().copied())))
}

/// Without a password its checksum is not verified, as in Java.
pub fn entries(bytes: &[u8], password: Option<&str>) -> Result<Vec<Entry>, &'static str> {
    const DAMAGED: &str = "the JKS file is damaged";
    let (body, checksum) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or(DAMAGED)?;
    let is_right =
        |password| hash(password, &[CHECKSUM_WORDS, body].concat()).as_ref().ct_eq(checksum);
    if password.is_some_and(|password| !bool::from(is_right(password))) {
        return Err("the password is wrong, or the file is damaged");
    }
    let from = &mut body.strip_prefix(&START).ok_or(DAMAGED)?;
    (0..from.try_get_u32().map_err(|_| DAMAGED)?).map(|_| entry(from).ok_or(DAMAGED)).collect()
}

fn entry(from: &mut &[u8]) -> Option<Entry> {
    let (tag, _alias, _made_ms) =
        (from.try_get_u32().ok()?, sized(from, 2)?, from.try_get_u64().ok()?);
    let (key, count) = match tag {
        KEY_TAG => (Some(sized(from, 4)?), from.try_get_u32().ok()?),
        CERTIFICATE_TAG => (None, 1),
        _ => return None,
    };
    // Each has its type's name in front.
    let chain =
        (0..count).map(|_| sized(from, 2).and_then(|_| sized(from, 4))).collect::<Option<_>>()?;
    Some(Entry { key, chain })
}

fn sized(from: &mut &[u8], size_bytes: usize) -> Option<Vec<u8>> {
    let size = from.try_get_uint(size_bytes).ok()?;
    from.split_off(..size as usize).map(<[u8]>::to_vec)
}

/// The key stands between a salt and a checksum, masked with a chain of digests.
pub fn decrypt(der: &[u8], password: &str) -> Option<Vec<u8>> {
    let (_, wrapping) = parse_der(der).ok()?;
    let sealed = wrapping.as_sequence().ok()?.get(1)?.as_slice().ok()?;
    let (salt, rest) = sealed.split_first_chunk::<SHA1_OUTPUT_LEN>()?;
    let (masked, checksum) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let digests = std::iter::successors(Some(hash(password, salt)), |last| {
        Some(hash(password, last.as_ref()))
    });
    let mask = digests.flat_map(|digest| digest.as_ref().to_vec());
    let key = Vec::from_iter(masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    bool::from(hash(password, &key).as_ref().ct_eq(checksum)).then_some(key)
}
