//! A node's HTTP port: metrics, health and the console. Nothing here changes the cluster.

mod console;
mod exposition;
mod health;
mod metrics;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use broker::{Broker, BrokerSession};
use bytes::Bytes;
use controller::{Controller, ControllerSession};
use host::Host;
use host::net::{Listener, Stream};
use http_body_util::Full;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use metadata::settings::NodeConfig;
use protocol::Address;
use rpc::Server;
use rpc::tls::Tls;
use serde_json::{Value, json};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use console::{Console, Thread};

use crate::security::Web;

/// A further one takes the oldest's place, so that idle ones cannot keep a health check out.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// For the TLS handshake, and for each request's head.
const PATIENCE: Duration = Duration::from_secs(20);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// The page may load its own files and ask its own node, and do nothing else.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

type Request = hyper::Request<()>;
type Response = hyper::Response<Full<Bytes>>;

/// A node's roles, each with the server of its listeners.
#[derive(Clone)]
pub struct Parts {
    pub broker: Option<(Arc<Broker>, Arc<Server>)>,
    pub controller: Option<(Arc<Controller>, Arc<Server>)>,
    /// A controller's `metadata.log.dir`.
    pub quorum_dir: Option<PathBuf>,
}

struct Site {
    host: Host,
    parts: Parts,
    tls: Option<Arc<Tls>>,
    console: Option<(Arc<Console>, Thread)>,
    /// Many scrapes at once would take the cores from the clients.
    scraping: Arc<tokio::sync::Mutex<()>>,
}

/// Serves `http.listen`, if it is set, for as long as `tasks` run.
pub async fn start(
    host: &Host,
    config: &NodeConfig,
    parts: Parts,
    web: Web,
    tasks: &mut JoinSet<()>,
) -> io::Result<()> {
    let Some(bind) = config.http.as_ref().map(|it| &it.bind) else { return Ok(()) };
    let listener = host.network.listen(&bind.host, bind.port).await.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!(
                "cannot listen on {bind} for HTTP: {error}; choose another address in `http.listen`"
            ),
        )
    })?;
    parts.broker.iter().for_each(|(_, server)| server.count_traffic::<BrokerSession>());
    parts.controller.iter().for_each(|(_, server)| server.count_traffic::<ControllerSession>());
    let console = web
        .console
        .zip(parts.broker.clone())
        .map(|(way, broker)| Console::new(host, config, way, broker));
    let (scheme, bind) = (
        if web.tls.is_some() { "https" } else { "http" },
        Address { port: listener.port(), ..bind.clone() },
    );
    let what =
        if console.is_some() { "metrics, health and the console" } else { "metrics and health" };
    info!("node {} serves {what} on {scheme}://{bind}", config.node_id);
    if console.as_ref().is_some_and(Console::is_open) && !bind.is_loopback() {
        warn!(
            "the console shows every record to the network without a login: bind http.listen to 127.0.0.1, or give the cluster SASL"
        );
    }
    if config.security.has_authorizer
        && parts.broker.is_some()
        && !web.needs_certificate
        && !bind.is_loopback()
    {
        warn!(
            "/metrics names groups and their topics to the network, whatever the ACLs say: keep {bind} private, or require client certificates"
        );
    }
    let console =
        console.map(|it| Thread::start().map(|thread| (Arc::new(it), thread))).transpose()?;
    let site = Site { host: host.clone(), parts, tls: web.tls, console, scraping: Arc::default() };
    tasks.spawn(Arc::new(site).accept(listener));
    Ok(())
}

impl Site {
    async fn accept(self: Arc<Self>, mut listener: Box<dyn Listener>) {
        let (mut tasks, mut oldest_first) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_BACKOFF).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            oldest_first.retain(|it| !it.is_finished());
            if oldest_first.len() >= MAX_CONNECTIONS {
                oldest_first.pop_front().inspect(AbortHandle::abort);
            }
            oldest_first.push_back(tasks.spawn(self.clone().converse(stream)));
        }
    }

    async fn converse(self: Arc<Self>, mut stream: Box<dyn Stream>) {
        if let Some(tls) = &self.tls {
            let Ok(Ok((secured, _))) = timeout(PATIENCE, tls.accept(stream, false)).await else {
                return;
            };
            stream = secured;
        }
        let service = service_fn(|request: hyper::Request<_>| {
            let site = self.clone();
            async move { Ok::<_, Infallible>(site.answer(request.map(drop)).await) }
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: Request) -> Response {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response =
                failure(StatusCode::METHOD_NOT_ALLOWED, "all is read-only here: use GET");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        match (request.uri().path(), &self.console) {
            ("/metrics", _) => {
                let (turn, host, parts) = (
                    self.scraping.clone().lock_owned().await,
                    self.host.clone(),
                    self.parts.clone(),
                );
                // Its jobs go on if the client leaves, and so must its turn.
                match tokio::spawn(async move { (metrics::scrape(&host, &parts).await, turn).0 })
                    .await
                {
                    Ok(page) => respond(StatusCode::OK, exposition::CONTENT_TYPE, page),
                    Err(_) => stopping(),
                }
            }
            ("/health/live", _) => respond_json(StatusCode::OK, &json!({ "live": true })),
            ("/health/ready", _) => health::readiness(&self.parts),
            (_, Some((console, thread))) => {
                let console = console.clone();
                thread
                    .run(async move { console.answer(&request).await })
                    .await
                    .unwrap_or_else(stopping)
            }
            (_, None) => failure(
                StatusCode::NOT_FOUND,
                "there are /metrics, /health/live and /health/ready; console.enable=true adds the console",
            ),
        }
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}

fn respond_json(status: StatusCode, body: &Value) -> Response {
    respond(status, "application/json", crate::text::safe_json(body) + "\n")
}

fn failure(status: StatusCode, why: &str) -> Response {
    respond_json(status, &json!({ "error": why }))
}

fn stopping() -> Response {
    failure(StatusCode::SERVICE_UNAVAILABLE, "the node is stopping")
}
