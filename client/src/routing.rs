//! Getting a request to a broker: connections, versions, and trying again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use host::Host;
use host::net::Stream;
use parking_lot::Mutex;
use protocol::messages::NodeEndpoint;
use protocol::{Address, Api, Request};
use rpc::{CallError, ClientConnection, Passage};
use tokio::time::{Instant, sleep, timeout};

use crate::Error;

/// A host that drops packets must leave time to try another.
const MAX_DIAL_TIME: Duration = Duration::from_secs(3);
/// Brokers close idle connections, and a request that is sent into one may not be safe to repeat.
const MAX_IDLE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(250);

pub struct Options {
    pub bootstrap: Vec<Address>,
    pub passage: Passage,
    pub client_id: String,
    /// For one reply, and for all the tries at one thing.
    pub patience: Duration,
}

pub struct Client {
    pub(crate) host: Host,
    options: Options,
    idle: Mutex<BTreeMap<Address, Vec<(ClientConnection, Instant)>>>,
    advertised: Mutex<BTreeMap<i32, Address>>,
    /// The last that answered a request which any broker can.
    favourite: Mutex<Option<Address>>,
    /// Until then, a failure is more likely a mistake than a fault, and is not waited out.
    has_been_answered: AtomicBool,
    has_reached_advertised: AtomicBool,
    pub(crate) denials: Mutex<Denials>,
}

/// What is not asked again, since each denial is a line in a broker's audit log.
#[derive(Default)]
pub(crate) struct Denials {
    pub quorum: Option<Error>,
    pub groups: BTreeSet<String>,
}

/// The versions in which requests have the shape that this crate builds: topics by name, and groups
/// in lists.
fn usable(api: Api) -> Api {
    let (oldest, newest) = match api.name {
        "Produce" => (api.oldest, 11),
        "Fetch" => (api.oldest, 12),
        "Metadata" => (4, 12),
        "DeleteTopics" => (api.oldest, 5),
        "FindCoordinator" => (4, api.newest),
        "OffsetCommit" => (api.oldest, 9),
        "OffsetFetch" => (8, 9),
        _ => return api,
    };
    Api { oldest, newest, ..api }
}

/// Why a request has no reply.
enum Miss {
    Dial(String),
    Other(Error),
}

impl Client {
    pub fn new(host: Host, options: Options) -> Self {
        Self {
            host,
            options,
            idle: Mutex::default(),
            advertised: Mutex::default(),
            favourite: Mutex::default(),
            has_been_answered: false.into(),
            has_reached_advertised: false.into(),
            denials: Mutex::default(),
        }
    }

    pub fn patience(&self) -> Duration {
        self.options.patience
    }

    /// For a request's own time-out, so that the broker gives up first and says why.
    pub fn timeout_ms(&self) -> i32 {
        (self.patience().as_millis() * 4 / 5).try_into().unwrap_or(i32::MAX)
    }

    pub(crate) fn learn(&self, brokers: &[NodeEndpoint]) {
        let address = |it: &NodeEndpoint| Address { host: it.host.clone(), port: it.port as u16 };
        self.advertised.lock().extend(brokers.iter().map(|it| (it.id.0, address(it))));
    }

    /// Repeats `attempt` while its error [is passing](Error::is_passing), within the patience.
    pub async fn persist<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut retry = Retry::default();
        loop {
            match attempt().await {
                Err(error) => retry.pause(self, error).await?,
                done => return done,
            }
        }
    }

    /// Of any broker. It is sent at most once.
    pub async fn ask<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        let mut addresses = Vec::from_iter(self.favourite.lock().take());
        let advertised = Vec::from_iter(self.advertised.lock().values().cloned());
        for address in self.options.bootstrap.iter().chain(&advertised) {
            if !addresses.contains(address) {
                addresses.push(address.clone());
            }
        }
        let (mut tried, mut refusal) = (Vec::new(), None);
        for address in &addresses {
            match self.connection_to(address).await {
                Ok(connection) => {
                    let reply = self.call(connection, address, request).await?;
                    *self.favourite.lock() = Some(address.clone());
                    return Ok(reply);
                }
                Err(Miss::Dial(cause)) => tried.push(format!("{address} ({cause})")),
                Err(Miss::Other(error @ (Error::Security { .. } | Error::Login { .. }))) => {
                    return Err(error);
                }
                Err(Miss::Other(error)) => refusal = Some(error),
            }
        }
        Err(refusal.unwrap_or_else(|| Error::NoBroker(tried.join(" or "))))
    }

    /// Of a broker that the metadata has named. It is sent at most once.
    pub async fn ask_broker<R: Request>(&self, id: i32, request: &R) -> Result<R::Reply, Error> {
        let Some(address) = self.advertised.lock().get(&id).cloned() else {
            let message = Some("it is down, or unknown to the cluster".to_owned());
            let code = protocol::ErrorCode::LEADER_NOT_AVAILABLE;
            return Err(Error::Refused { subject: format!("broker {id}"), code, message });
        };
        match self.connection_to(&address).await {
            Ok(connection) => {
                self.has_reached_advertised.store(true, Relaxed);
                self.call(connection, &address, request).await
            }
            Err(Miss::Other(error)) => Err(error),
            Err(Miss::Dial(cause)) if self.reaches_another(&address).await => {
                Err(Error::Unreachable { id, address, cause })
            }
            Err(Miss::Dial(cause)) => Err(Error::Advertised { id, address, cause }),
        }
    }

    /// Tells a broker that is down from a cluster whose addresses are all for another network.
    async fn reaches_another(&self, failed: &Address) -> bool {
        if self.has_reached_advertised.load(Relaxed) {
            return true;
        }
        let others =
            Vec::from_iter(self.advertised.lock().values().filter(|&it| it != failed).cloned());
        let mut dials = FuturesUnordered::from_iter(others.iter().map(|it| self.dial(it)));
        while let Some(dialled) = dials.next().await {
            if dialled.is_ok() {
                self.has_reached_advertised.store(true, Relaxed);
                return true;
            }
        }
        false
    }

    async fn dial(&self, address: &Address) -> Result<Box<dyn Stream>, String> {
        let dialling = self.host.network.connect(&address.host, address.port);
        match timeout(self.patience().min(MAX_DIAL_TIME), dialling).await {
            Ok(dialled) => dialled.map_err(|error| error.to_string()),
            Err(_) => Err("no answer in time".into()),
        }
    }

    async fn connection_to(&self, address: &Address) -> Result<ClientConnection, Miss> {
        if let Some(idle) = self.idle.lock().get_mut(address) {
            idle.retain(|(it, since)| !it.is_stale() && since.elapsed() < MAX_IDLE);
            if let Some((connection, _)) = idle.pop() {
                return Ok(connection);
            }
        }
        let (stream, Options { passage, client_id, .. }) =
            (self.dial(address).await.map_err(Miss::Dial)?, &self.options);
        let entering = ClientConnection::enter(stream, &self.host, passage, address, client_id);
        match timeout(self.patience().min(2 * MAX_DIAL_TIME), entering).await {
            Ok(entered) => entered.map_err(|error| Miss::Other(self.failure(address, error))),
            Err(_) => Err(Miss::Dial("it takes connections, and does not answer".into())),
        }
    }

    async fn call<R: Request>(
        &self,
        mut connection: ClientConnection,
        address: &Address,
        request: &R,
    ) -> Result<R::Reply, Error> {
        let lack = || Error::Unsupported { address: address.clone(), api: R::API.name };
        let version = connection.version_of(usable(R::API)).ok_or_else(lack)?;
        let reply = timeout(self.patience(), connection.call(request, version)).await;
        let reply = reply
            .unwrap_or(Err(CallError::TimedOut))
            .map_err(|error| self.failure(address, error))?;
        self.has_been_answered.store(true, Relaxed);
        self.idle.lock().entry(address.clone()).or_default().push((connection, Instant::now()));
        Ok(reply)
    }

    fn failure(&self, address: &Address, error: CallError) -> Error {
        // Its other connections have most likely ended too.
        self.idle.lock().remove(address);
        let (address, cause) = (address.clone(), error.to_string());
        match error {
            CallError::Login(_) => Error::Login { address, cause },
            CallError::Security(_) => Error::Security { address, cause },
            CallError::Io(_) if !self.has_been_answered.load(Relaxed) => {
                Error::Shunned { address, cause }
            }
            _ => Error::Lost { address, cause },
        }
    }
}

/// One run of failures.
#[derive(Default)]
pub(crate) struct Retry(Option<(Instant, Duration)>);

impl Retry {
    /// Gives the error back if it is not worth another try.
    pub async fn pause(&mut self, client: &Client, error: Error) -> Result<(), Error> {
        let (since, pause) = self.0.get_or_insert_with(|| (Instant::now(), FIRST_PAUSE));
        let is_outage =
            matches!(error, Error::NoBroker(_)) && client.has_been_answered.load(Relaxed);
        if !(error.is_passing() || is_outage) || since.elapsed() >= client.patience() {
            return Err(error);
        }
        sleep(*pause).await;
        *pause = (*pause * 2).min(MAX_PAUSE);
        Ok(())
    }
}
