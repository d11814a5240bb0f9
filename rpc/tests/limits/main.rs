//! What clients can make a server hold, over in-memory streams and paused time.

mod fixture;
mod memory;
mod seats;
