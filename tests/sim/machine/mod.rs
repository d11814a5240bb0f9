//! What stands in for the operating system: processes, their clocks, the network and disks.

mod disk;
mod files;
mod inode;
mod network;
mod process;
mod sockets;
mod stored_log;
mod tap;

pub use disk::{Breakage, Disk};
pub use network::{Jam, Network};
pub use process::{Life, Process, WALL_START_MS};
pub use stored_log::{Mark, StoredLog, StoredRecord};
pub use tap::Sighted;

/// The machine of all clients. Each node's machine has the node's id.
pub const CLIENTS: i32 = 0;
