//! The console: a page, and the routes that it reads.
//!
//! All that it shows is asked of the cluster as a Kafka client, under the name of whoever looks. So
//! the brokers' own checks decide what that user sees. Elections are the exception, and are shown only
//! for the topics that the user was shown.

mod entrance;
mod thread;
mod views;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use broker::Broker;
use client::Error;
use host::Host;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use metadata::settings::NodeConfig;
use protocol::{BrokerId, ErrorCode};
use rpc::Server;
use tokio::sync::Semaphore;

use entrance::Entrance;
pub use thread::Thread;

use super::{Request, Response, failure, respond, respond_json};
use crate::security::ConsoleWay;

/// Each may hold the metadata of the whole cluster.
const MAX_VIEWS_AT_ONCE: usize = 4;
const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/console.css", "text/css", include_str!("page/console.css")),
    ("/console.js", "text/javascript", include_str!("page/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
];

type Query = BTreeMap<String, String>;

pub struct Console {
    node_id: BrokerId,
    broker: Arc<Broker>,
    server: Arc<Server>,
    entrance: Entrance,
    is_local: bool,
    turns: Semaphore,
}

impl Console {
    pub fn new(
        host: &Host,
        config: &NodeConfig,
        way: ConsoleWay,
        (broker, server): (Arc<Broker>, Arc<Server>),
    ) -> Self {
        let own = config.advertised.iter().filter(|it| it.name == way.listener);
        let bootstrap = own.map(|it| it.address.clone()).collect();
        Self {
            node_id: config.node_id,
            broker,
            server,
            entrance: Entrance::new(host.clone(), way, bootstrap),
            is_local: config.http.as_ref().is_some_and(|it| it.bind.is_loopback()),
            turns: Semaphore::new(MAX_VIEWS_AT_ONCE),
        }
    }

    /// Whether it asks for no login.
    pub fn is_open(&self) -> bool {
        self.entrance.is_open()
    }

    pub async fn answer(&self, request: &Request) -> Response {
        let header = |name| request.headers().get(name).and_then(|it| it.to_str().ok());
        if self.is_open() && self.is_local && !header(header::HOST).is_none_or(names_no_site) {
            return failure(
                StatusCode::FORBIDDEN,
                "this console answers only to localhost or an IP address",
            );
        }
        let client = match self.entrance.admit(header(header::AUTHORIZATION)).await {
            Ok(Some(client)) => client,
            Ok(None) => {
                let mut response = failure(
                    StatusCode::UNAUTHORIZED,
                    "log in with the name and the password of a Kafka user",
                );
                let challenge =
                    HeaderValue::from_static("Basic realm=\"Tidemark\", charset=\"UTF-8\"");
                response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
                return response;
            }
            Err(error) => return refusal(&error),
        };
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        if let Some(&(_, content_type, text)) = FILES.iter().find(|it| it.0 == path) {
            return respond(StatusCode::OK, content_type, text);
        }
        let query: Query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let _turn = self.turns.acquire().await;
        let view = match path {
            "/api/cluster" => self.cluster(&client).await,
            "/api/topic" => views::topic(&client, &query).await,
            "/api/groups" => views::groups(&client).await,
            "/api/records" => views::records(&client, &query).await,
            _ => {
                return failure(
                    StatusCode::NOT_FOUND,
                    "there is no such page; the console is at /",
                );
            }
        };
        view.map_or_else(|error| refusal(&error), |view| respond_json(StatusCode::OK, &view))
    }
}

fn refusal(error: &Error) -> Response {
    let status = match (error, error.code()) {
        (Error::NoTopic(_), _) => StatusCode::NOT_FOUND,
        (Error::Other(_), _) | (_, Some(ErrorCode::INVALID_TOPIC_EXCEPTION)) => {
            StatusCode::BAD_REQUEST
        }
        (
            _,
            Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::GROUP_AUTHORIZATION_FAILED),
        ) => StatusCode::FORBIDDEN,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    failure(status, &error.to_string())
}

/// Any site could point its own name at loopback, and its scripts would then read the records.
fn names_no_site(host: &str) -> bool {
    let name =
        host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |it| it.0);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
