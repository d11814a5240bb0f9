//! The Raft quorum.
