//! Groups from outside: requests and time go in, and replies and records are looked at.

mod assigning;
mod classic;
mod consumer;
mod members;
mod migration;
mod model;
mod offsets;
mod records;
mod world;
