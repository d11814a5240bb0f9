//! OAUTHBEARER, with an identity provider of the test's own.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use metadata::security::{Operation, Resource};
use parking_lot::Mutex;
use protocol::ErrorCode;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use crate::scene::{Scene, allow, create_topics};
use crate::support::{COMBINED, Login, MODULES, Role, wait_until};

const SETTINGS: &[&str] = &[
    "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,OAUTHBEARER",
    "sasl.oauthbearer.expected.issuer=provider",
    "sasl.oauthbearer.expected.audience=kafka,streams",
    "sasl.oauthbearer.clock.skew.seconds=0",
];

struct Key(&'static str, EcdsaKeyPair);

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

impl Key {
    fn new(id: &'static str) -> Self {
        let random = SystemRandom::new();
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
        Self(id, EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &random).unwrap())
    }

    fn set(&self) -> String {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": self.0, "x": BASE64.encode(x), "y": BASE64.encode(y)}]}).to_string()
    }

    fn sign(&self, algorithm: &str, changes: Value) -> String {
        let mut claims =
            json!({"sub": "job", "iss": "provider", "aud": ["x", "kafka"], "exp": now() + 600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let signed = [json!({"alg": algorithm, "kid": self.0}), claims]
            .map(|it| BASE64.encode(it.to_string()))
            .join(".");
        format!(
            "{signed}.{}",
            BASE64.encode(self.1.sign(&SystemRandom::new(), signed.as_bytes()).unwrap())
        )
    }
}

/// Answers each request with what `answer` makes of its head.
fn provide(address: SocketAddr, answer: impl Fn(&str) -> String + Send + 'static) {
    let listener = TcpListener::bind(address).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (mut from, mut head) = (BufReader::new(&stream), String::new());
            while from.read_line(&mut head).is_ok_and(|count| count > 2) {}
            let length =
                head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let _ = from.read_exact(&mut vec![0; length.unwrap_or(0)]);
            let body = answer(&head);
            let _ = write!(
                &stream,
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
                body.len()
            );
        }
    });
}

#[test]
fn a_token_needs_the_signature_issuer_audience_and_time() {
    let (mut scene, key) = (Scene::new(&[Role::Combined], SETTINGS), Key::new("one"));
    let file = scene.cluster.sandbox.path("keys.json");
    fs::write(&file, key.set()).unwrap();
    scene
        .cluster
        .configure(&[format!("sasl.oauthbearer.jwks.endpoint.url=file://{}", file.display())]);
    scene.cluster.start_all();
    scene.grant(&[allow("job", Operation::Create, Resource::Topic, "jobs")]);
    let mut job = scene.log_in(None).unwrap();
    let lifetime_ms = job.log_in(&Login::Bearer(key.sign("ES256", json!({})))).unwrap();
    assert!((1..=600_000).contains(&lifetime_ms));
    assert_eq!(job.call(&create_topics(&["jobs"], 1), 7).unwrap().topics[0].error, ErrorCode::NONE);

    let unsigned = format!("{}.", key.sign("none", json!({})).rsplit_once('.').unwrap().0);
    for (token, cause) in [
        (key.sign("ES256", json!({"exp": now() - 1})), "has expired"),
        (key.sign("ES256", json!({"exp": null})), "has no expiry"),
        (key.sign("ES256", json!({"nbf": now() + 600})), "is not valid yet"),
        (key.sign("ES256", json!({"iss": "another"})), "is from another issuer"),
        (key.sign("ES256", json!({"aud": "x"})), "is for another audience"),
        (key.sign("ES256", json!({"sub": 7})), "has no claim sub"),
        (key.sign("HS256", json!({})), "signature is wrong"),
        (Key::new("one").sign("ES256", json!({})), "signature is wrong"),
        (unsigned, "signature is wrong"),
        (Key::new("two").sign("ES256", json!({})), "not in the key set"),
        ("a.b".into(), "not a signed JWT"),
    ] {
        assert!(scene.log_in(Some(Login::Bearer(token.clone()))).is_err(), "{cause}");
        let lines = scene.cluster.sandbox.lines_with("audit: ");
        assert!(
            lines.last().unwrap().contains(cause) && !lines.concat().contains(&token),
            "{lines:?}"
        );
    }

    fs::write(&file, "{").unwrap();
    scene.cluster.process(1).await_output("keeping the old keys");
    assert!(scene.log_in(Some(Login::Bearer(key.sign("ES256", json!({}))))).is_ok());
}

#[test]
fn nodes_log_in_with_a_providers_tokens_and_follow_its_keys() {
    let (mut scene, key) = (Scene::new(COMBINED, SETTINGS), Arc::new(Mutex::new(Key::new("one"))));
    let (address, current) = (scene.cluster.sandbox.address(), key.clone());
    provide(address, move |head| match head.starts_with("POST /token") {
        // Base64 of id:secret
        true if head.contains("Basic aWQ6c2VjcmV0") => {
            json!({"access_token": current.lock().sign("ES256", json!({"sub": "node"}))})
                .to_string()
        }
        _ => current.lock().set(),
    });
    scene.cluster.configure(&[
        "sasl.mechanism.inter.broker.protocol=OAUTHBEARER",
        &format!("sasl.oauthbearer.jwks.endpoint.url=http://{address}/keys"),
        &format!("sasl.oauthbearer.token.endpoint.url=http://{address}/token"),
        &format!(r#"listener.name.plaintext.oauthbearer.sasl.jaas.config={MODULES}.oauthbearer.OAuthBearerLoginModule required clientId="id" clientSecret="secret";"#),
    ]);
    scene.cluster.start_all();
    let client = scene.cluster.client();
    client.await_brokers(3);
    client.write(&client.create_topic("t", &[&[1, 2, 3]], &["min.insync.replicas=3"])[0], &["one"]);

    let old = std::mem::replace(&mut *key.lock(), Key::new("two"));
    let is_taken =
        |key: &Key| scene.log_in(Some(Login::Bearer(key.sign("ES256", json!({}))))).is_ok();
    wait_until("the new key", || {
        let token = key.lock().sign("ES256", json!({}));
        scene.log_in(Some(Login::Bearer(token))).is_ok()
    });
    assert!(!is_taken(&old));
}
