use protocol::Offset;

/// What a leader has seen of one follower's process in this leader epoch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub log_start: Offset,
    pub log_end: Option<Offset>,
    caught_up_at_ms: Option<u64>,
    /// The leader's log end at the last fetch, and the time.
    last_fetch: Option<(Offset, u64)>,
}

impl Progress {
    /// Members of the ISR start each epoch with a fresh clock.
    pub fn new(in_isr: bool, now_ms: u64) -> Self {
        Self { caught_up_at_ms: in_isr.then_some(now_ms), ..Self::default() }
    }

    pub fn fetched(&mut self, log_end: Offset, leader_end: Offset, now_ms: u64) {
        let caught_up_at_ms = match self.last_fetch {
            _ if log_end >= leader_end => Some(now_ms),
            // Under steady writes a healthy follower is always one fetch behind.
            Some((earlier_end, at_ms)) if log_end >= earlier_end => Some(at_ms),
            _ => None,
        };
        self.caught_up_at_ms = self.caught_up_at_ms.max(caught_up_at_ms);
        self.log_end = Some(log_end);
        self.last_fetch = Some((leader_end, now_ms));
    }

    /// A follower says nothing of an idle partition, so its lag starts with the next append.
    pub fn leader_appends(&mut self, leader_end: Offset, now_ms: u64) {
        if self.log_end == Some(leader_end) {
            self.caught_up_at_ms = Some(now_ms);
        }
    }

    pub fn forget_position(&mut self) {
        (self.log_end, self.last_fetch) = (None, None);
    }

    pub fn is_caught_up(&self, leader_end: Offset, now_ms: u64, max_lag_ms: u64) -> bool {
        self.log_end == Some(leader_end)
            || self.caught_up_at_ms.is_some_and(|at_ms| now_ms.saturating_sub(at_ms) <= max_lag_ms)
    }
}
