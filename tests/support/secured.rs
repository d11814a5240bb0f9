//! A cluster with TLS, authentication and ACLs on every listener.

use std::fs;

use super::{Authority, Cluster, Credentials, Login, replace_file, tidemark};

pub const MODULES: &str = "org.apache.kafka.common.security";
/// Those that PLAIN knows. The first is a super user.
const USERS: [&str; 4] = ["admin", "app", "team", "other"];

impl Cluster {
    /// Controllers ask for certificates, and brokers for SASL, where nodes log in by SCRAM. The
    /// usual credentials become those of `user`. Call it before any node starts.
    pub fn secure(&mut self, user: &str) -> Authority {
        let (authority, trust) = (Authority::new("authority"), self.sandbox.path("trust.pem"));
        fs::write(&trust, authority.pem()).unwrap();
        self.renew_certificates(&authority);
        let users = USERS.map(|user| format!(r#"user_{user}="{user}-secret""#)).join(" ");
        self.configure(&[
            "listener.security.protocol.map=PLAINTEXT:SASL_SSL,CONTROLLER:SSL",
            "inter.broker.listener.name=PLAINTEXT",
            &format!("ssl.keystore.location={}", self.sandbox.path("node.pem").display()),
            &format!("ssl.truststore.location={}", trust.display()),
            "listener.name.controller.ssl.client.auth=required",
            "ssl.principal.mapping.rules=RULE:CN=(.*)/$1/",
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-256",
            &format!("listener.name.plaintext.plain.sasl.jaas.config={MODULES}.plain.PlainLoginModule required {users};"),
            &format!(r#"listener.name.plaintext.scram-sha-256.sasl.jaas.config={MODULES}.scram.ScramLoginModule required username="node" password="node-secret";"#),
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:node;User:admin",
        ]);
        for &id in self.controllers.keys() {
            let mut format = tidemark();
            format.args([
                "format",
                "-t",
                "secured",
                "-S",
                "SCRAM-SHA-256=[name=node,password=node-secret]",
                "-c",
            ]);
            let output = format.arg(self.file(id)).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        self.keyring.add(self.brokers.values().copied(), &authority.for_brokers(user));
        self.keyring.add(self.controllers.values().copied(), &authority.for_controllers(user));
        authority
    }

    pub fn renew_certificates(&self, authority: &Authority) {
        replace_file(&self.sandbox.path("node.pem"), &authority.issue("node"));
    }
}

impl Authority {
    pub fn for_brokers(&self, user: &str) -> Credentials {
        Credentials { tls: Some(self.client(None)), login: Some(Login::of(user)) }
    }

    pub fn for_controllers(&self, user: &str) -> Credentials {
        Credentials { tls: Some(self.client(Some(&self.issue(user)))), login: None }
    }
}
