//! Just enough of an HTTP client, and nodes that it can ask.

use std::fs::OpenOptions;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use crate::support::{Cluster, PATIENCE};

#[derive(Clone)]
pub struct Site {
    pub address: SocketAddr,
    pub host: String,
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<String>,
}

/// Gives each node an HTTP port, and each broker a console. Call it before any starts.
pub fn open_ports(cluster: &mut Cluster) -> Vec<Site> {
    let each = cluster.ids.clone().into_iter().map(|id| {
        let (address, has_console) = (cluster.sandbox.address(), cluster.brokers.contains_key(&id));
        let mut file = OpenOptions::new().append(true).open(cluster.file(id)).unwrap();
        writeln!(file, "\nhttp.listen={address}\nconsole.enable={has_console}").unwrap();
        Site::at(address)
    });
    each.collect()
}

impl Site {
    pub fn at(address: SocketAddr) -> Self {
        Self { address, host: address.to_string(), tls: None, login: None }
    }

    /// The status and the body.
    pub fn ask(&self, method: &str, path: &str, body: &str) -> io::Result<(u16, String)> {
        let login = self
            .login
            .as_ref()
            .map(|it| format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(it)));
        let (host, login, length) = (&self.host, login.unwrap_or_default(), body.len());
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: {host}\r\n{login}Content-Length: {length}\r\n\r\n{body}"
        );
        let stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(4 * PATIENCE))?;
        match self
            .tls
            .clone()
            .map(|config| ClientConnection::new(config, self.address.ip().into()).unwrap())
        {
            Some(tls) => exchange(StreamOwned::new(tls, stream), &request),
            None => exchange(stream, &request),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        self.ask("GET", path, "").unwrap()
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        let (status, body) = self.get(path);
        assert_eq!(status, 200, "{path}: {body}");
        body.parse().unwrap()
    }

    /// `None` unless it answers with 200.
    pub fn try_json(&self, path: &str) -> Option<Value> {
        self.ask("GET", path, "").ok().filter(|it| it.0 == 200).map(|it| it.1.parse().unwrap())
    }
}

fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<(u16, String)> {
    stream.write_all(request.as_bytes())?;
    let mut from = BufReader::new(stream);
    let line = |from: &mut BufReader<_>| {
        from.lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
    };
    let (status, mut length) = (line(&mut from)?[9..12].parse().unwrap(), None);
    while let Some((name, value)) = line(&mut from)?.to_lowercase().split_once(':') {
        length = length.or((name == "content-length").then(|| value.trim().parse().unwrap()));
    }
    let mut body = String::new();
    match length {
        Some(length) => _ = from.take(length).read_to_string(&mut body)?,
        None => {
            while let length @ 1.. = u64::from_str_radix(&line(&mut from)?, 16).unwrap() {
                from.by_ref().take(length).read_to_string(&mut body)?;
                line(&mut from)?;
            }
        }
    }
    Ok((status, body))
}
