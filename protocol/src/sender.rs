//! Who is at the other end of a connection.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

const USER: &str = "User:";
const ANONYMOUS: &str = "User:ANONYMOUS";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sender {
    /// As ACLs name it: `User:alice`.
    pub principal: Arc<str>,
    pub address: IpAddr,
}

impl Sender {
    pub fn user(name: &str, address: IpAddr) -> Self {
        Self { principal: format!("{USER}{name}").into(), address }
    }

    pub fn anonymous(address: IpAddr) -> Self {
        Self { principal: ANONYMOUS.into(), address }
    }

    pub fn is_anonymous(&self) -> bool {
        *self.principal == *ANONYMOUS
    }

    /// As quotas name it.
    pub fn name(&self) -> &str {
        self.principal.strip_prefix(USER).unwrap_or(&self.principal)
    }
}

impl Default for Sender {
    fn default() -> Self {
        Self::anonymous(Ipv4Addr::UNSPECIFIED.into())
    }
}

/// Fit for a log, whatever the client called itself.
impl fmt::Display for Sender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} at {}", crate::quoted(&self.principal), self.address)
    }
}
