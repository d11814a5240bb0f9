//! Dialling the other members, and what their greetings say about the cluster's id.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::select_ok;
use futures_util::stream::FuturesUnordered;
use host::{Host, Watch};
use parking_lot::Mutex;
use protocol::node::{Member, VoterList};
use protocol::{Address, BrokerId, Request};
use rpc::{CallError, Connection, Identity, Peer};
use tracing::warn;

use super::QuorumConfig;
use super::roster::{self, Roster};

pub struct Peers {
    host: Host,
    identity: Arc<Identity>,
    /// It follows Raft's own view, a moment later.
    pub roster: Watch<Roster>,
    /// The voters in the settings, this one too.
    configured: BTreeMap<BrokerId, Address>,
    bootstrap_servers: Vec<Address>,
    /// Where each member last answered.
    reached: Mutex<BTreeMap<BrokerId, Address>>,
    request_timeout: Duration,
    heard_cluster_id: OnceLock<String>,
    foreign_cluster_ids: Mutex<BTreeMap<BrokerId, String>>,
}

type Answer<R> = (BrokerId, Result<<R as Request>::Reply, CallError>);

impl Peers {
    pub fn new(host: Host, identity: Arc<Identity>, config: &QuorumConfig, roster: Roster) -> Self {
        Self {
            host,
            identity,
            roster: Watch::new(roster),
            configured: config.voters.iter().cloned().collect(),
            bootstrap_servers: config.bootstrap_servers.clone(),
            reached: Mutex::default(),
            request_timeout: config.request_timeout,
            heard_cluster_id: OnceLock::new(),
            foreign_cluster_ids: Mutex::default(),
        }
    }

    pub fn own_id(&self) -> BrokerId {
        self.identity.node_id
    }

    pub fn voter_ids(&self) -> Vec<BrokerId> {
        self.roster.read(|now| roster::voters(&now.latest))
    }

    pub fn configured_ids(&self) -> Vec<BrokerId> {
        self.configured.keys().copied().collect()
    }

    pub fn is_other_voter(&self, id: BrokerId) -> bool {
        id != self.own_id() && self.roster.read(|now| now.may_stand(id))
    }

    pub fn is_quorum(&self, ids: &[BrokerId]) -> bool {
        self.roster.read(|now| roster::is_quorum(&now.latest, |id| ids.contains(&id)))
    }

    pub fn known_cluster_id(&self) -> Option<String> {
        self.heard_cluster_id.get().cloned()
    }

    /// The other controllers that the settings name. A bootstrap server has no id.
    pub fn seeds(&self) -> Vec<(BrokerId, Address)> {
        let voters = self.configured.iter().filter(|(id, _)| **id != self.own_id());
        let servers = self.bootstrap_servers.iter().map(|address| (&BrokerId::NONE, address));
        voters.chain(servers).map(|(id, address)| (*id, address.clone())).collect()
    }

    /// The configured address replaces the stored one, so that a voter can move. Once the members
    /// have changed, either may be the outdated one.
    fn addresses(&self, id: BrokerId) -> Vec<Address> {
        let configured = self.configured.get(&id);
        let mut addresses = self.roster.read(|now| {
            let counts = configured.is_none() || (now.has_changed() && id != self.own_id());
            let stored = roster::address(&now.latest, id).filter(|_| counts);
            Vec::from_iter(stored.into_iter().chain(configured).cloned())
        });
        addresses.dedup();
        addresses
    }

    /// The likeliest address of member `id`.
    pub fn address(&self, id: BrokerId) -> Option<Address> {
        let (addresses, reached) = (self.addresses(id), self.reached.lock().get(&id).cloned());
        reached.filter(|it| addresses.contains(it)).or(addresses.into_iter().next())
    }

    pub fn located(&self, ids: &[BrokerId]) -> Vec<Member> {
        ids.iter().filter_map(|&id| Some(Member { id, address: self.address(id)? })).collect()
    }

    pub fn committed_voters(&self) -> VoterList {
        let (version, ids) =
            self.roster.read(|now| (now.version(), roster::voters(&now.committed)));
        VoterList { version, voters: self.located(&ids) }
    }

    pub fn link(self: &Arc<Self>, id: BrokerId) -> Link {
        Link { peers: self.clone(), id, fallback: None, hint: None, connection: Mutex::new(None) }
    }

    pub fn link_or(self: &Arc<Self>, id: BrokerId, fallback: &Address) -> Link {
        Link { fallback: Some(fallback.clone()), ..self.link(id) }
    }

    pub fn link_at(self: &Arc<Self>, id: BrokerId, hint: &Address) -> Link {
        Link { hint: Some(hint.clone()), ..self.link(id) }
    }

    /// A controller at one address, whatever the roster says of its id.
    pub fn stranger(&self, member: &Member) -> Peer {
        Peer::new(self.host.clone(), self.identity.clone(), member.id, member.address.clone())
    }

    /// Asks every other voter at once, each on a new connection.
    pub fn ask_all<'a, R: Request>(
        self: &Arc<Self>,
        request: &'a R,
    ) -> FuturesUnordered<impl Future<Output = Answer<R>> + Send + use<'a, R>> {
        let (asks, patience) = (FuturesUnordered::new(), self.request_timeout);
        for id in self.voter_ids().into_iter().filter(|id| *id != self.own_id()) {
            let mut link = self.link(id);
            asks.push(async move { (id, link.call(request, patience).await) });
        }
        asks
    }

    /// Takes whichever of a member's addresses answers first as that member.
    async fn dial(&self, id: BrokerId, addresses: &[Address]) -> Result<Connection, CallError> {
        if addresses.is_empty() {
            return Err(std::io::Error::other("its address is not known").into());
        }
        let dials: Vec<_> = addresses.iter().map(|it| Box::pin(self.dial_at(id, it))).collect();
        Ok(select_ok(dials).await?.0)
    }

    async fn dial_at(&self, id: BrokerId, address: &Address) -> Result<Connection, CallError> {
        let dialled = Connection::open(&self.host, &self.identity, id, address).await;
        match &dialled {
            Ok(connection) => {
                self.foreign_cluster_ids.lock().remove(&id);
                self.reached.lock().insert(id, address.clone());
                if let Some(cluster_id) = &connection.peer.cluster_id {
                    self.heard_cluster_id.get_or_init(|| cluster_id.clone());
                }
            }
            Err(CallError::OtherCluster(theirs)) if self.is_other_voter(id) => {
                self.meet_foreigner(id, address, theirs);
            }
            Err(_) => {}
        }
        dialled
    }

    fn meet_foreigner(&self, id: BrokerId, address: &Address, theirs: &str) {
        let ours = self.identity.cluster_id.get().map_or("", String::as_str);
        let mut foreign = self.foreign_cluster_ids.lock();
        let is_news = foreign.insert(id, theirs.to_owned()).is_none_or(|before| before != theirs);
        let is_theirs = |id| foreign.get(&id).is_some_and(|other| other == theirs);
        if roster::is_majority(&self.voter_ids(), is_theirs) {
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

/// Another controller, dialled when needed, for one call at a time.
pub struct Link {
    peers: Arc<Peers>,
    pub id: BrokerId,
    /// For a node that the roster does not name yet.
    fallback: Option<Address>,
    /// An address to try beside the known ones.
    hint: Option<Address>,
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
            if let Some(mut connection) =
                self.connection.get_mut().take().filter(|it| !it.is_stale())
            {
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
            let mut addresses = self.peers.addresses(self.id);
            addresses.extend(self.fallback.clone().filter(|_| addresses.is_empty()));
            addresses.extend(self.hint.clone().filter(|hint| !addresses.contains(hint)));
            let mut connection = self.peers.dial(self.id, &addresses).await?;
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
