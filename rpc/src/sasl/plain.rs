//! PLAIN (RFC 4616), against the users of a listener's settings.

use std::collections::BTreeMap;

use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use super::{Failure, PLAIN};

/// Digests, so that not even a password's length shows in the time that a check takes.
pub struct Passwords(BTreeMap<String, Digest>);

impl Passwords {
    pub fn new<'a>(users: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self(users.map(|(name, it)| (name.to_owned(), digest(&SHA256, it.as_bytes()))).collect())
    }

    /// Gives the user's name.
    pub(super) fn check(&self, message: &str) -> Result<String, Failure> {
        let [wish, user, password] = Vec::from_iter(message.splitn(4, '\0'))[..] else {
            return Err(Failure::malformed(PLAIN));
        };
        let given = digest(&SHA256, password.as_bytes());
        let known = self.0.get(user);
        let is_same = bool::from(known.unwrap_or(&given).as_ref().ct_eq(given.as_ref()));
        let why = match known {
            None => "there is no such user",
            Some(_) if !is_same || password.is_empty() => "the password is wrong",
            Some(_) if !wish.is_empty() && wish != user => "it wants to act for another user",
            Some(_) => return Ok(user.to_owned()),
        };
        Err(Failure::wrong(PLAIN, user, why))
    }
}
