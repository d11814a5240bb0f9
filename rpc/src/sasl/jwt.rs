//! Signed JSON web tokens (RFC 7519), and the key sets that they are checked against (RFC 7517).

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::RwLock;
use protocol::quoted;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde_json::Value;
use tokio::sync::Notify;

/// Whose tokens a listener takes.
pub struct Issuer {
    pub keys: RwLock<KeySet>,
    /// Rung for a token that names a key which is not in the set.
    pub misses_key: Notify,
    /// `None`, like an empty list of audiences, is not checked.
    pub name: Option<String>,
    pub audiences: Vec<String>,
    /// The claim that names the user.
    pub subject_claim: String,
    pub clock_skew: Duration,
}

#[derive(Default, PartialEq)]
pub struct KeySet(Vec<Key>);

#[derive(PartialEq)]
struct Key {
    id: Option<String>,
    /// The only one that it may be used with, if it names one.
    algorithm: Option<String>,
    public: Public,
}

#[derive(PartialEq)]
enum Public {
    Rsa { n: Vec<u8>, e: Vec<u8> },
    Curve { name: String, point: Vec<u8> },
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

impl KeySet {
    /// Keys that are not for signatures of a known kind are left out.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let set: Value = serde_json::from_slice(json).map_err(|_| "it is not JSON")?;
        let keys =
            Vec::from_iter(set["keys"].as_array().into_iter().flatten().filter_map(Key::parse));
        if keys.is_empty() {
            return Err("it holds no RSA, P-256, P-384 or Ed25519 key for signatures".into());
        }
        Ok(Self(keys))
    }
}

impl Key {
    fn parse(key: &Value) -> Option<Self> {
        let text = |name: &str| key[name].as_str().map(str::to_owned);
        let bytes = |name: &str| decode(key[name].as_str()?);
        let number =
            |name: &str| Some(bytes(name)?.into_iter().skip_while(|&it| it == 0).collect());
        let name = text("crv").unwrap_or_default();
        let public = match (key["kty"].as_str()?, &*name) {
            _ if text("use").is_some_and(|it| it != "sig") => return None,
            ("RSA", _) => Public::Rsa { n: number("n")?, e: number("e")? },
            ("EC", "P-256" | "P-384") => {
                Public::Curve { name, point: [vec![4], bytes("x")?, bytes("y")?].concat() }
            }
            ("OKP", "Ed25519") => Public::Curve { name, point: bytes("x")? },
            _ => return None,
        };
        Some(Self { id: text("kid"), algorithm: text("alg"), public })
    }

    fn has_signed(&self, algorithm: &str, message: &[u8], proof: &[u8]) -> bool {
        match &self.public {
            _ if self.algorithm.as_ref().is_some_and(|own| own != algorithm) => false,
            Public::Rsa { n, e } => {
                let scheme = match algorithm {
                    "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &signature::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &signature::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
                    "PS384" => &signature::RSA_PSS_2048_8192_SHA384,
                    "PS512" => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                RsaPublicKeyComponents { n, e }.verify(scheme, message, proof).is_ok()
            }
            Public::Curve { name, point } => {
                let scheme: &dyn VerificationAlgorithm = match (&**name, algorithm) {
                    ("P-256", "ES256") => &signature::ECDSA_P256_SHA256_FIXED,
                    ("P-384", "ES384") => &signature::ECDSA_P384_SHA384_FIXED,
                    ("Ed25519", "EdDSA") => &signature::ED25519,
                    _ => return false,
                };
                UnparsedPublicKey::new(scheme, point).verify(message, proof).is_ok()
            }
        }
    }
}

impl Issuer {
    /// Gives the user's name, and how long the token holds.
    pub(super) fn check(&self, token: &str, now_ms: i64) -> Result<(String, Duration), String> {
        let claims = self.signed_claims(token)?;
        let user = claims[&self.subject_claim].as_str().map(str::trim).filter(|it| !it.is_empty());
        let user = user.ok_or_else(|| format!("the token has no claim {}", self.subject_claim))?;
        let (now, skew) = (now_ms as f64 / 1000.0, self.clock_skew.as_secs_f64());
        let left = claims["exp"].as_f64().map(|end| end + skew - now);
        let audiences =
            claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), |it| it);
        let is_for_us = |ours: &String| audiences.iter().any(|it| it == ours);
        let why = match left {
            None => "has no expiry",
            Some(..=0.0) => "has expired",
            _ if claims["nbf"].as_f64().is_some_and(|start| start > now + skew) => {
                "is not valid yet"
            }
            _ if self.name.as_ref().is_some_and(|name| claims["iss"] != *name) => {
                "is from another issuer"
            }
            _ if !self.audiences.is_empty() && !self.audiences.iter().any(is_for_us) => {
                "is for another audience"
            }
            Some(left) => {
                return Ok((user.to_owned(), Duration::from_secs_f64(left.min(u32::MAX.into()))));
            }
        };
        Err(format!("the token of {} {why}", quoted(user)))
    }

    fn signed_claims(&self, token: &str) -> Result<Value, &'static str> {
        const MALFORMED: &str = "the token is not a signed JWT";
        let json = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
        let (signed, proof) = token.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, claims) = signed.split_once('.').ok_or(MALFORMED)?;
        let (header, proof) = json(header).zip(decode(proof)).ok_or(MALFORMED)?;
        let algorithm =
            header["alg"].as_str().filter(|_| header["crit"].is_null()).ok_or(MALFORMED)?;
        let (keys, id) = (self.keys.read(), header["kid"].as_str());
        let mut named =
            keys.0.iter().filter(|key| id.is_none() || key.id.as_deref() == id).peekable();
        if named.peek().is_none() {
            self.misses_key.notify_one();
            return Err("the token's key is not in the key set");
        }
        if !named.any(|key| key.has_signed(algorithm, signed.as_bytes(), &proof)) {
            return Err("the token's signature is wrong");
        }
        json(claims).ok_or(MALFORMED)
    }
}
