//! Sharing out the process's descriptors and mappings, so that no use can starve another.

use metadata::settings::NodeConfig;

/// For dialled connections, the quorum's files, and jobs that hold a file beyond storage's cap.
const MAX_RESERVED_DESCRIPTORS: usize = 1024;

/// The operating system's limits.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub descriptors: usize,
    pub mappings: usize,
}

impl Allowance {
    pub(crate) fn for_storage(self) -> storage::Limits {
        storage::Limits {
            max_open_files: self.descriptors.min(self.mappings) / 4,
            max_mappings: self.mappings / 2,
        }
    }

    /// Each listener has a share of its own, so that clients cannot shut out other nodes.
    pub(crate) fn connections_per_listener(
        self,
        config: &NodeConfig,
        is_controller: bool,
    ) -> usize {
        let reserved = (self.descriptors / 4).min(MAX_RESERVED_DESCRIPTORS);
        let all = self.descriptors - self.for_storage().max_open_files - reserved;
        let share = match (is_controller, config.is_broker && config.is_controller) {
            (_, false) => all,
            (true, true) => all / 8,
            (false, true) => all - all / 8,
        };
        share
            / config.listeners.iter().filter(|it| it.is_controller == is_controller).count().max(1)
    }
}
