//! SCRAM (RFC 5802), for both sides. As in Kafka, passwords are not normalised, and there is no
//! channel binding.

use std::num::NonZeroU32;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use host::Host;
use parking_lot::Mutex;
use protocol::scram::{Credential, ITERATIONS, Scram};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use super::{Failure, Lookup, split_header, unescape};

fn algorithms(scram: Scram) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match scram {
        Scram::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        Scram::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

fn sign(scram: Scram, key: &[u8], message: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(scram).0, key), message.as_bytes()).as_ref().to_vec()
}

fn hash(scram: Scram, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithms(scram).0.digest_algorithm(), bytes).as_ref().to_vec()
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(a, b)| a ^ b).collect()
}

fn nonce(host: &Host) -> String {
    format!("{:032x}", u128::from_be_bytes(host.random.bytes()))
}

/// The length of a salted password.
pub fn key_bytes(scram: Scram) -> usize {
    algorithms(scram).0.digest_algorithm().output_len()
}

pub fn salt_password(scram: Scram, password: &str, salt: &[u8], iterations: i32) -> Vec<u8> {
    let rounds = NonZeroU32::new(iterations.unsigned_abs()).unwrap_or(NonZeroU32::MIN);
    let mut salted = vec![0; key_bytes(scram)];
    pbkdf2::derive(algorithms(scram).1, rounds, salt, password.as_bytes(), &mut salted);
    salted
}

pub fn credential(
    scram: Scram,
    salted_password: &[u8],
    salt: &[u8],
    iterations: i32,
) -> Credential {
    Credential {
        salt: salt.to_vec(),
        iterations,
        stored_key: hash(scram, &sign(scram, salted_password, "Client Key")),
        server_key: sign(scram, salted_password, "Server Key"),
    }
}

/// With a salt of its own.
pub fn salt_anew(scram: Scram, password: &str, iterations: i32, host: &Host) -> Credential {
    let salt = nonce(host).into_bytes();
    credential(scram, &salt_password(scram, password, &salt, iterations), &salt, iterations)
}

/// A server that awaits the client's proof.
pub(super) struct Challenged {
    scram: Scram,
    user: String,
    /// `None` if there is no such user, which the client learns no sooner than a wrong password.
    credential: Option<Arc<Credential>>,
    /// How the client's answer must begin, and the nonce that must end its next field.
    binding: String,
    nonce: String,
    transcript: String,
}

pub(super) fn challenge(
    scram: Scram,
    first: &str,
    find: impl FnOnce(&str) -> Lookup,
    decoy_key: &[u8],
    host: &Host,
) -> Result<(Vec<u8>, Challenged), Failure> {
    let parsed = split_header(first).and_then(|(wish, bare)| {
        let mut fields = bare.split(',');
        let user = unescape(fields.next()?.strip_prefix("n=")?)?;
        Some((wish, bare, user, fields.next()?.strip_prefix("r=").filter(|it| !it.is_empty())?))
    });
    let (wish, bare, user, their_nonce) = parsed.ok_or_else(|| Failure::malformed(scram.name()))?;
    if wish.is_some_and(|wish| wish != user) {
        return Err(Failure::wrong(scram.name(), &user, "it wants to act for another user"));
    }
    let credential = match find(&user) {
        Lookup::Found(credential) => Some(credential),
        Lookup::Unknown => None,
        Lookup::TooEarly => return Err(Failure::TooEarly),
    };
    let decoy =
        String::from_iter(sign(scram, decoy_key, &user).iter().map(|it| format!("{it:02x}")));
    let (salt, iterations) = credential
        .as_ref()
        .map_or((&decoy.as_bytes()[..32], *ITERATIONS.start()), |it| (&it.salt, it.iterations));
    let nonce = format!("{their_nonce}{}", nonce(host));
    let reply = format!("r={nonce},s={},i={iterations}", BASE64.encode(salt));
    let binding = format!("c={},r=", BASE64.encode(&first[..first.len() - bare.len()]));
    let transcript = format!("{bare},{reply}");
    Ok((reply.into_bytes(), Challenged { scram, user, credential, binding, nonce, transcript }))
}

impl Challenged {
    /// Gives the server's last message, and the user's name.
    pub fn verify(self, last: &str) -> Result<(Vec<u8>, String), Failure> {
        let Self { scram, user, credential, binding, nonce, transcript } = self;
        let parsed = last.rsplit_once(",p=").and_then(|(answer, proof)| {
            let proof = BASE64.decode(proof).ok().filter(|it| it.len() == key_bytes(scram))?;
            // librdkafka before 2.6.1 puts its own nonce in front once more.
            let repeated = answer.strip_prefix(&binding)?.split(',').next()?;
            repeated.ends_with(&nonce).then_some((answer, proof))
        });
        let (answer, proof) = parsed.ok_or_else(|| Failure::malformed(scram.name()))?;
        let transcript = format!("{transcript},{answer}");
        let stored_key = credential.as_ref().map_or(&[][..], |it| &it.stored_key);
        let client_key = xor(&proof, &sign(scram, stored_key, &transcript));
        let is_proven = bool::from(hash(scram, &client_key).ct_eq(stored_key));
        match credential {
            Some(credential) if is_proven => {
                let signature = BASE64.encode(sign(scram, &credential.server_key, &transcript));
                Ok((format!("v={signature}").into_bytes(), user))
            }
            Some(_) => Err(Failure::wrong(scram.name(), &user, "the password is wrong")),
            None => Err(Failure::wrong(scram.name(), &user, "there is no such user")),
        }
    }
}

/// A client's name and password.
pub struct Client {
    pub(super) scram: Scram,
    user: String,
    password: String,
    /// The latest salted passwords, by salt and iterations, as each takes milliseconds.
    salted: Mutex<Vec<(Salting, Vec<u8>)>>,
}

type Salting = (Vec<u8>, i32);

/// A client's side of one login.
pub enum Proving {
    Begun {
        bare: String,
        nonce: String,
    },
    /// With the server's last message, if it knows the password too.
    Proven(String),
}

impl Client {
    const MAX_SALTINGS: usize = 8;

    pub fn new(scram: Scram, user: &str, password: &str) -> Self {
        Self { scram, user: user.into(), password: password.into(), salted: Mutex::default() }
    }

    pub fn begin(&self, nonce_bytes: [u8; 16]) -> (Proving, Vec<u8>) {
        let nonce = format!("{:032x}", u128::from_be_bytes(nonce_bytes));
        let bare = format!("n={},r={nonce}", self.user.replace('=', "=3D").replace(',', "=2C"));
        let first = format!("n,,{bare}").into_bytes();
        (Proving::Begun { bare, nonce }, first)
    }

    /// `None` when the login is complete.
    pub fn answer(&self, proving: &mut Proving, message: &[u8]) -> Result<Option<Vec<u8>>, String> {
        let (bare, own_nonce) = match proving {
            Proving::Begun { bare, nonce } => (bare, nonce),
            Proving::Proven(expected) if bool::from(expected.as_bytes().ct_eq(message)) => {
                return Ok(None);
            }
            Proving::Proven(_) => return Err("the other node does not know the password".into()),
        };
        let parsed = str::from_utf8(message).ok().and_then(|text| {
            let mut fields = text.split(',');
            let nonce =
                fields.next()?.strip_prefix("r=").filter(|it| it.starts_with(&**own_nonce))?;
            let salt = BASE64.decode(fields.next()?.strip_prefix("s=")?).ok()?;
            let iterations = fields.next()?.strip_prefix("i=")?.parse().ok()?;
            ITERATIONS.contains(&iterations).then_some((text, nonce, (salt, iterations)))
        });
        let (challenge, nonce, salting) = parsed.ok_or("the challenge is malformed")?;
        let (scram, salted, answer) =
            (self.scram, self.salted(salting), format!("c=biws,r={nonce}"));
        let transcript = format!("{bare},{challenge},{answer}");
        let client_key = sign(scram, &salted, "Client Key");
        let proof = xor(&client_key, &sign(scram, &hash(scram, &client_key), &transcript));
        let signature = sign(scram, &sign(scram, &salted, "Server Key"), &transcript);
        *proving = Proving::Proven(format!("v={}", BASE64.encode(signature)));
        Ok(Some(format!("{answer},p={}", BASE64.encode(proof)).into_bytes()))
    }

    fn salted(&self, salting: Salting) -> Vec<u8> {
        if let Some((_, salted)) = self.salted.lock().iter().find(|it| it.0 == salting) {
            return salted.clone();
        }
        let salted = salt_password(self.scram, &self.password, &salting.0, salting.1);
        let mut known = self.salted.lock();
        known.insert(0, (salting, salted.clone()));
        known.truncate(Self::MAX_SALTINGS);
        salted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The exchange of RFC 7677, section 3.
    #[test]
    fn both_sides_agree_with_the_published_exchange() {
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let (bare, salt) = ("n=user,r=rOprNGfwEbeRWgbNEkqO", "W22ZaJ0SNY7soEsUEjb6gQ==");
        let challenge = format!("r={nonce},s={salt},i=4096");
        let last = format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        let signature = b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

        let client = Client::new(Scram::Sha256, "user", "pencil");
        let mut proving = Proving::Begun { bare: bare.into(), nonce: nonce[..20].into() };
        assert_eq!(
            client.answer(&mut proving, challenge.as_bytes()),
            Ok(Some(last.clone().into()))
        );
        assert!(client.answer(&mut proving, b"v=AAAA").is_err());
        assert_eq!(client.answer(&mut proving, signature), Ok(None));

        let verify = |password: &str, last: &str| {
            let (scram, salt) = (Scram::Sha256, BASE64.decode(salt).unwrap());
            let salted = salt_password(scram, password, &salt, 4096);
            let credential = Some(Arc::new(credential(scram, &salted, &salt, 4096)));
            let (user, binding, nonce) = ("user".into(), "c=biws,r=".into(), nonce.into());
            let transcript = format!("{bare},{challenge}");
            Challenged { scram, user, credential, binding, nonce, transcript }.verify(last).ok()
        };
        assert_eq!(verify("pencil", &last), Some((signature.to_vec(), "user".into())));
        assert_eq!(verify("pen", &last), None);
        assert_eq!(verify("pencil", &last.replace("k0", "k1")), None);
    }
}
