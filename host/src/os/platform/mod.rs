//! Every call that only Linux has, and what stands in for it on other systems.

#[cfg(target_os = "linux")]
mod linux;
// It is compiled on Linux too, so that it cannot rot.
#[cfg_attr(target_os = "linux", allow(dead_code))]
mod portable;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use portable::*;
