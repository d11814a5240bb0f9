//! Dialling the other voters, and what their greetings say about the cluster's id.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use host::Host;
use parking_lot::Mutex;
use protocol::{Address, BrokerId, Request};
use rpc::{CallError, Connection, Identity};
use tracing::warn;

use super::QuorumConfig;

pub struct Peers {
    host: Host,
    identity: Arc<Identity>,
    /// Every voter, this one too.
    addresses: BTreeMap<BrokerId, Address>,
    request_timeout: Duration,
    heard_cluster_id: OnceLock<String>,
    foreign_cluster_ids: Mutex<BTreeMap<BrokerId, String>>,
}

type Answer<R> = (BrokerId, Result<<R as Request>::Reply, CallError>);

impl Peers {
    pub fn new(host: Host, identity: Arc<Identity>, config: &QuorumConfig) -> Self {
        Self {
            host,
            identity,
            addresses: config.voters.iter().cloned().collect(),
            request_timeout: config.request_timeout,
            heard_cluster_id: OnceLock::new(),
            foreign_cluster_ids: Mutex::default(),
        }
    }

    pub fn own_id(&self) -> BrokerId {
        self.identity.node_id
    }

    pub fn ids(&self) -> Vec<BrokerId> {
        self.addresses.keys().copied().collect()
    }

    pub fn others(&self) -> impl Iterator<Item = BrokerId> {
        self.addresses.keys().copied().filter(|id| *id != self.own_id())
    }

    pub fn is_other_voter(&self, id: BrokerId) -> bool {
        id != self.own_id() && self.addresses.contains_key(&id)
    }

    pub fn majority(&self) -> usize {
        self.addresses.len() / 2 + 1
    }

    pub fn known_cluster_id(&self) -> Option<String> {
        self.heard_cluster_id.get().cloned()
    }

    pub fn link(self: &Arc<Self>, id: BrokerId) -> Link {
        self.link_or(id, &Address::default())
    }

    /// The configured address wins over the stored one, so that a voter can move.
    pub fn link_or(self: &Arc<Self>, id: BrokerId, stored: &Address) -> Link {
        let address = self.addresses.get(&id).unwrap_or(stored).clone();
        Link { peers: self.clone(), id, address, connection: Mutex::new(None) }
    }

    /// Asks every other voter at once, each on a new connection.
    pub fn ask_all<'a, R: Request>(
        self: &Arc<Self>,
        request: &'a R,
    ) -> FuturesUnordered<impl Future<Output = Answer<R>> + Send + use<'a, R>> {
        let (asks, patience) = (FuturesUnordered::new(), self.request_timeout);
        for id in self.others() {
            let mut link = self.link(id);
            asks.push(async move { (id, link.call(request, patience).await) });
        }
        asks
    }

    async fn dial(&self, id: BrokerId, address: &Address) -> Result<Connection, CallError> {
        let dialled = Connection::open(&self.host, &self.identity, id, address).await;
        match &dialled {
            Ok(connection) => {
                self.foreign_cluster_ids.lock().remove(&id);
                if let Some(cluster_id) = &connection.peer.cluster_id {
                    self.heard_cluster_id.get_or_init(|| cluster_id.clone());
                }
            }
            Err(CallError::OtherCluster(theirs)) => self.meet_foreigner(id, address, theirs),
            Err(_) => {}
        }
        dialled
    }

    fn meet_foreigner(&self, id: BrokerId, address: &Address, theirs: &str) {
        let ours = self.identity.cluster_id.get().map_or("", String::as_str);
        let mut foreign = self.foreign_cluster_ids.lock();
        let is_news = foreign.insert(id, theirs.to_owned()).is_none_or(|before| before != theirs);
        if foreign.values().filter(|other| *other == theirs).count() >= self.majority() {
            self.host.halt(format!(
                "this node has cluster id {ours}, but a majority of the voters have {theirs}: \
                 correct controller.quorum.voters, or empty this node's data directory and give \
                 it their id"
            ));
        } else if is_news {
            warn!(
                "voter {id} at {address} has cluster id {theirs}, and this node has {ours}: they \
                 ignore each other until one is formatted again with the other's id"
            );
        }
    }
}

/// Another voter, dialled when needed, for one call at a time.
pub struct Link {
    peers: Arc<Peers>,
    id: BrokerId,
    pub address: Address,
    /// In a lock only because openraft wants its clients to be `Sync`.
    connection: Mutex<Option<Connection>>,
}

impl Link {
    /// The request may arrive twice. A failure, or dropping the future, closes the connection.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        patience: Duration,
    ) -> Result<R::Reply, CallError> {
        let exchange = async {
            if let Some(mut connection) = self.connection.get_mut().take() {
                match connection.call(request).await {
                    // The process that had it has ended, but its successor may be there.
                    Err(error) if error.is_refusal() => {}
                    Err(error) => return Err(error),
                    Ok(reply) => {
                        *self.connection.get_mut() = Some(connection);
                        return Ok(reply);
                    }
                }
            }
            let mut connection = self.peers.dial(self.id, &self.address).await?;
            let reply = connection.call(request).await?;
            *self.connection.get_mut() = Some(connection);
            Ok(reply)
        };
        tokio::time::timeout(patience, exchange).await.unwrap_or(Err(CallError::TimedOut))
    }
}

/// Ids as an operator writes them: `1,2,3`.
pub fn list(ids: &[BrokerId]) -> String {
    ids.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(",")
}
