//! A secured cluster, and shorthands for its operator and its users.

use std::io;

use metadata::security::{Operation, Resource};
use protocol::messages::*;
use protocol::{ErrorCode, Request};

use crate::support::{Authority, Cluster, Connection, Credentials, Login, PATIENCE, Role};

pub struct Scene {
    pub cluster: Cluster,
    pub authority: Authority,
}

impl Scene {
    pub fn new(roles: &[Role], settings: &[&str]) -> Self {
        let mut cluster = Cluster::new(
            roles,
            &["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"],
        );
        let authority = cluster.secure("admin");
        cluster.configure(settings);
        Self { cluster, authority }
    }

    /// One node.
    pub fn start(settings: &[&str]) -> Self {
        let mut scene = Self::new(&[Role::Combined], settings);
        scene.cluster.start_all();
        scene
    }

    pub fn log_in(&self, login: Option<Login>) -> io::Result<Connection> {
        let credentials = Credentials { tls: Some(self.authority.client(None)), login };
        Connection::open_as(self.cluster.brokers[&1], &credentials, PATIENCE)
    }

    pub fn connect(&self, user: &str) -> Connection {
        self.log_in(Some(Login::of(user))).unwrap()
    }

    pub fn call<R: Request>(&self, user: &str, request: &R) -> R::Reply {
        self.connect(user).call(request, R::API.newest).unwrap()
    }

    pub fn grant(&self, acls: &[Acl]) {
        let reply = self.call("admin", &CreateAclsRequest { acls: acls.to_vec() });
        assert!(reply.outcomes.iter().all(|it| it.error == ErrorCode::NONE), "{reply:?}");
    }
}

/// A name that ends in `*`, and is more than that, is a prefix.
pub fn allow(user: &str, operation: Operation, resource: Resource, name: &str) -> Acl {
    let prefix = name.strip_suffix('*').filter(|it| !it.is_empty());
    Acl {
        kind: resource as i8,
        name: prefix.unwrap_or(name).into(),
        pattern: if prefix.is_some() { 4 } else { 3 },
        principal: format!("User:{user}"),
        host: "*".into(),
        operation: operation as i8,
        permission: 3,
    }
}

pub fn deny(user: &str, operation: Operation, resource: Resource, name: &str) -> Acl {
    Acl { permission: 2, ..allow(user, operation, resource, name) }
}

pub fn create_topics(names: &[&str], partitions: i32) -> CreateTopicsRequest {
    let topics =
        names.iter().map(|&name| NewTopic { name: name.into(), partitions, ..Default::default() });
    CreateTopicsRequest { topics: topics.collect(), ..Default::default() }
}
