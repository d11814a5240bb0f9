//! OAUTHBEARER (RFC 7628): the wrapping of a token.

use std::time::Duration;

use super::{Failure, Issuer, OAUTHBEARER, split_header};

pub(super) fn wrap(token: &str) -> Vec<u8> {
    format!("n,,\x01auth=Bearer {token}\x01\x01").into_bytes()
}

/// Gives the user's name, and how long the token holds.
pub(super) fn check(
    message: &str,
    issuer: &Issuer,
    now_ms: i64,
) -> Result<(String, Duration), Failure> {
    let unwrapped = split_header(message).and_then(|(wish, pairs)| {
        let auth = pairs.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?;
        let (scheme, token) = auth.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then_some((wish, token.trim()))
    });
    let (wish, token) = unwrapped.ok_or_else(|| Failure::malformed(OAUTHBEARER))?;
    let (user, left) = issuer.check(token, now_ms).map_err(|why| Failure::Refused {
        message: r#"{"status":"invalid_token"}"#.to_owned(),
        cause: format!("{OAUTHBEARER}: {why}"),
    })?;
    match wish {
        Some(wish) if wish != user => {
            Err(Failure::wrong(OAUTHBEARER, &user, "it wants to act for another user"))
        }
        _ => Ok((user, left)),
    }
}
