//! The value of `--add-scram`, as `kafka-storage.sh` takes it. No error quotes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use host::Host;
use metadata::settings::InitialUser;
use protocol::scram::{ITERATIONS, Scram};
use rpc::sasl::scram::{credential, key_bytes, salt_anew, salt_password};

pub fn parse(text: &str, host: &Host) -> Result<InitialUser, String> {
    read(text, host).map_err(|why| {
        format!("in --add-scram, {why}: write it as 'SCRAM-SHA-512=[name=NAME,password=PASSWORD]'")
    })
}

fn read(text: &str, host: &Host) -> Result<InitialUser, &'static str> {
    let (mechanism, list) = text
        .trim()
        .strip_suffix(']')
        .and_then(|it| it.split_once("=["))
        .ok_or("the brackets are missing")?;
    let scram =
        Scram::from_name(mechanism).ok_or("the mechanism is not SCRAM-SHA-256 or SCRAM-SHA-512")?;
    let mut fields = fields(list).ok_or("a field is not of the form key=value")?;
    let name = fields.remove("name").filter(|it| !it.is_empty()).ok_or("the name is missing")?;
    let iterations =
        fields.remove("iterations").map_or(Some(*ITERATIONS.start()), |it| it.parse().ok());
    let iterations = iterations
        .filter(|it| ITERATIONS.contains(it))
        .ok_or("iterations is not from 4096 to 16384")?;
    let mut bytes = |key| {
        fields
            .remove(key)
            .map(|it| BASE64_STANDARD.decode(it))
            .transpose()
            .map_err(|_| "a salt or a salted password is not Base64")
    };
    let (salt, salted) = (bytes("salt")?, bytes("saltedpassword")?);
    let made = match (fields.remove("password").filter(|it| !it.is_empty()), salt, salted) {
        _ if !fields.is_empty() => {
            return Err("a field is not name, password, iterations, salt or saltedpassword");
        }
        (Some(password), None, None) => salt_anew(scram, password, iterations, host),
        (Some(password), Some(salt), None) => {
            credential(scram, &salt_password(scram, password, &salt, iterations), &salt, iterations)
        }
        (None, Some(salt), Some(salted)) if salted.len() == key_bytes(scram) => {
            credential(scram, &salted, &salt, iterations)
        }
        _ => return Err("there is neither a password, nor a salt with a salted password"),
    };
    Ok((name.to_owned(), scram, Arc::new(made)))
}

/// A value in quotes may hold commas.
fn fields(mut list: &str) -> Option<BTreeMap<&str, &str>> {
    let mut fields = BTreeMap::new();
    while !list.is_empty() {
        let (key, rest) = list.split_once('=')?;
        let (value, rest) = match rest.strip_prefix('"') {
            Some(rest) => rest.split_once("\",").or_else(|| Some((rest.strip_suffix('"')?, "")))?,
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        fields.insert(key.trim(), value);
        list = rest;
    }
    Some(fields)
}
