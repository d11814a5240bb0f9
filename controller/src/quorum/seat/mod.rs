//! One voter's view of who leads, and its rules for standing and for backing others.
//!
//! Events and the time go in, and nothing here waits. These rules decide only how soon and how
//! smoothly a leader is found. Safety rests on Raft's votes and on the rule in `join`.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use protocol::BrokerId;
use protocol::node::{EntryId, PreVote};
use tokio::time::Instant;

use super::{Leadership, QuorumConfig};

/// The first pause before trying again. Each further one is twice as long.
pub const FIRST_PAUSE: Duration = Duration::from_millis(1);
/// After so many leases without a majority, a leader lets its followers elect another. A stalled
/// disk should not cost an election, so this is much longer than it takes to turn inactive.
const CUT_OFF_LEASES: u32 = 4;
/// A vote is synced before it is sent, and a disk that is busy with the logs can take seconds.
const LONGEST_VOTE_LEASES: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub heartbeat: Duration,
    pub silence: Duration,
    pub jitter: Duration,
    /// How long a majority's answer keeps a leader active.
    pub lease: Duration,
    pub request: Duration,
}

impl Timing {
    pub fn of(config: &QuorumConfig) -> Self {
        let sane =
            |time: Duration| time.clamp(Duration::from_millis(3), Duration::from_secs(1 << 20));
        let (silence, jitter) = (sane(config.fetch_timeout), sane(config.election_timeout));
        let request = sane(config.request_timeout);
        Self { heartbeat: silence / 3, silence, jitter, lease: silence + jitter, request }
    }

    /// The longest that a candidate waits for votes.
    pub fn longest_vote(&self) -> Duration {
        self.request.max(self.lease * LONGEST_VOTE_LEASES)
    }
}

/// Why there is an election.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Start,
    Silent(BrokerId),
    Dead(BrokerId),
    Resigned(BrokerId),
    Invited(BrokerId),
    Deposed,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => write!(out, "there was no leader when this node started"),
            Self::Silent(id) => write!(out, "leader {id} fell silent"),
            Self::Dead(id) => write!(out, "the process of leader {id} is gone"),
            Self::Resigned(id) => write!(out, "leader {id} has restarted or stopped leading"),
            Self::Invited(id) => write!(out, "leader {id} handed over"),
            Self::Deposed => write!(out, "this node's last term ended without a successor"),
        }
    }
}

/// A leader that this voter follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reign {
    pub term: u64,
    pub leader: BrokerId,
}

/// What Raft reports while this voter leads.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub majority_at: Option<Instant>,
    pub has_applied_all: bool,
}

struct Lead {
    majority_at: Instant,
    /// When a majority last answered a question that needs no disk.
    reached_at: Instant,
    is_active: bool,
}

impl Lead {
    /// Slow disks are borne for a little less than the lease under which openraft takes writes.
    fn lease_end(&self, lease: Duration) -> Instant {
        let borne_until = self.majority_at + lease * (LONGEST_VOTE_LEASES - 1);
        (self.majority_at.max(self.reached_at) + lease).min(borne_until)
    }
}

/// Among candidates that ask at once, the greater is preferred.
type Rank = (EntryId, Reverse<BrokerId>);

struct Backing {
    /// `None` once a real vote is cast, which no rival's pre-vote displaces.
    rank: Option<Rank>,
    is_own: bool,
    until: Instant,
}

pub struct Seat {
    id: BrokerId,
    timing: Timing,
    pub term: u64,
    lead: Option<Lead>,
    followed: Option<(Reign, Instant)>,
    /// Unlike `followed`, it outlasts giving up on the leader.
    last_heard: Option<(BrokerId, Instant)>,
    /// How often this voter has stood since there was a leader.
    candidacies: u32,
    backing: Option<Backing>,
    /// The voters that the present pre-vote has failed to reach.
    pub unreached: Vec<BrokerId>,
    retry_at: Instant,
    pause: Duration,
    /// Why there is no leader, or would be none if nothing more were heard.
    pub reason: Reason,
    /// Why this voter last stood.
    pub standing_reason: Reason,
    /// A connection from this leader has closed, so it is to be probed.
    pub suspect: Option<Reign>,
    pub invited_by: Option<BrokerId>,
    pub is_retired: bool,
    pub is_handing_over: bool,
    pub is_stopped: bool,
}

impl Seat {
    pub fn new(id: BrokerId, timing: Timing, term: u64, now: Instant) -> Self {
        Self {
            id,
            timing,
            term,
            lead: None,
            followed: None,
            last_heard: None,
            candidacies: 0,
            backing: None,
            unreached: Vec::new(),
            retry_at: now,
            pause: FIRST_PAUSE,
            reason: Reason::Start,
            standing_reason: Reason::Start,
            suspect: None,
            invited_by: None,
            is_retired: false,
            is_handing_over: false,
            is_stopped: false,
        }
    }

    pub fn leadership(&self) -> Leadership {
        match (&self.lead, self.followed()) {
            (Some(lead), _) => Leadership {
                term: self.term,
                leader: Some(self.id),
                is_active: lead.is_active && !self.is_handing_over,
            },
            (None, Some(Reign { term, leader })) => {
                Leadership { term, leader: Some(leader), is_active: false }
            }
            (None, None) => Leadership { term: self.term, ..Leadership::default() },
        }
    }

    pub fn leading_term(&self) -> Option<u64> {
        self.lead.as_ref().map(|_| self.term)
    }

    pub fn followed(&self) -> Option<Reign> {
        self.followed.map(|(reign, _)| reign)
    }

    pub fn is_cut_off(&self, now: Instant) -> bool {
        let lease = self.timing.lease;
        let cut_off_at = |lead: &Lead| lead.lease_end(lease) + lease * (CUT_OFF_LEASES - 1);
        self.lead.as_ref().is_some_and(|lead| now >= cut_off_at(lead))
    }

    /// The term, if this leader is active and its heartbeats are answered late. Followers answer
    /// only between syncs.
    pub fn lagging_term(&self, now: Instant) -> Option<u64> {
        let is_late =
            |lead: &&Lead| lead.is_active && now >= lead.majority_at + self.timing.lease / 3;
        self.lead.as_ref().filter(is_late).map(|_| self.term)
    }

    /// A majority was still in `term` after `asked_at`.
    pub fn reach(&mut self, term: u64, asked_at: Instant) {
        if let Some(lead) = self.lead.as_mut().filter(|_| term == self.term) {
            lead.reached_at = lead.reached_at.max(asked_at);
        }
    }

    /// Takes in Raft's state. True if this voter has just been elected.
    pub fn observe(&mut self, term: u64, progress: Option<Progress>, now: Instant) -> bool {
        let progress = progress.filter(|_| !self.is_stopped);
        if (term != self.term || progress.is_none()) && self.lead.take().is_some() {
            self.reason = Reason::Deposed;
        }
        if std::mem::replace(&mut self.term, term) != term {
            self.invited_by = None;
        }
        self.followed.take_if(|(reign, _)| reign.term < term);
        let Some(progress) = progress else { return false };
        let is_new = self.lead.is_none();
        let lead =
            self.lead.get_or_insert(Lead { majority_at: now, reached_at: now, is_active: false });
        lead.majority_at = lead.majority_at.max(progress.majority_at.unwrap_or(lead.majority_at));
        // Proposals that failed while it was inactive may yet commit, so it waits for them too.
        lead.is_active = (lead.is_active && !self.is_handing_over) || progress.has_applied_all;
        (self.pause, self.candidacies) = (FIRST_PAUSE, 0);
        self.expire_lease(now);
        is_new
    }

    pub fn expire_lease(&mut self, now: Instant) {
        if let Some(lead) = &mut self.lead {
            lead.is_active &= now < lead.lease_end(self.timing.lease);
        }
    }

    pub fn hear(&mut self, reign: Reign, now: Instant) {
        let newest = self.followed().map_or(self.term, |followed| followed.term);
        if reign.term >= newest && !self.is_stopped {
            self.followed = Some((reign, now));
            (self.last_heard, self.candidacies) = (Some((reign.leader, now)), 0);
            self.reason = Reason::Silent(reign.leader);
            self.backing = None;
            self.hurry(now);
        }
    }

    /// The leader is waiting for this voter's disk, so its silence means nothing.
    pub fn keep_waiting(&mut self, reign: Reign, now: Instant) {
        if let Some((_, at)) = self.followed.as_mut().filter(|(followed, _)| *followed == reign) {
            *at = now;
        }
    }

    pub fn take_silent_predecessor(&mut self, now: Instant) -> Option<(BrokerId, Duration)> {
        let (id, at) = self.last_heard.take()?;
        (self.standing_reason == Reason::Silent(id)).then(|| (id, now - at))
    }

    pub fn lose(&mut self, reign: Reign, reason: Reason, now: Instant) {
        if self.followed.take_if(|(followed, _)| *followed == reign).is_some() {
            self.reason = reason;
            self.hurry(now);
        }
    }

    fn hurry(&mut self, now: Instant) {
        (self.retry_at, self.pause) = (now, FIRST_PAUSE);
    }

    pub fn stop(&mut self) {
        (self.is_stopped, self.is_retired) = (true, true);
        (self.lead, self.followed) = (None, None);
    }

    /// Whether to grant a pre-vote. `own_last` is where this voter's log ends.
    pub fn back(&mut self, request: &PreVote, own_last: EntryId, now: Instant) -> bool {
        if let Some(reign) = self.followed()
            && reign.leader == request.candidate
            && reign.term <= request.term
        {
            self.lose(reign, Reason::Resigned(reign.leader), now);
        }
        let leads = self.lead.as_ref().is_some_and(|lead| now < lead.lease_end(self.timing.lease));
        if leads || self.followed.is_some_and(|(_, at)| now < at + self.timing.silence) {
            return false;
        }
        if self.unreached.contains(&request.candidate) {
            // It has just come up. Our pre-vote has written it off, and may wait long for others.
            self.backing.take_if(|backing| backing.is_own && backing.rank.is_some());
        }
        if request.last < own_last {
            // The candidate cannot win this vote, and waits for a better one: be that one.
            self.followed = None;
            self.hurry(now);
            return false;
        }
        let rank = (request.last, Reverse(request.candidate));
        let backed = self.backing.as_ref().filter(|backing| now < backing.until);
        if backed.is_some_and(|backing| backing.rank.is_none_or(|backed| backed > rank)) {
            return false;
        }
        let until = now + self.timing.heartbeat;
        self.backing = Some(Backing { rank: Some(rank), is_own: false, until });
        true
    }

    /// A real vote has gone to another candidate, which now gets time to win.
    pub fn vote(&mut self, term: u64, now: Instant) {
        // It may have won already, on other votes, while this one was being synced.
        if self.followed().is_none_or(|reign| reign.term < term) {
            let until = now + self.timing.silence;
            self.backing = Some(Backing { rank: None, is_own: false, until });
        }
    }

    /// When to give up on the leader or, without one, to stand. `extra` is the random part.
    pub fn due(&self, may_vote: bool, extra: Duration) -> Option<Instant> {
        let may_stand = may_vote && !self.is_retired && self.lead.is_none();
        if may_stand && self.invited_by.is_some() {
            return self.followed.map(|(_, at)| at).or(Some(self.retry_at));
        }
        if let Some((_, at)) = self.followed {
            return Some(at + self.timing.silence + extra);
        }
        let backed_until = self.backing.as_ref().map(|backing| backing.until);
        may_stand.then(|| self.retry_at.max(backed_until.unwrap_or(self.retry_at)))
    }

    pub fn give_up_on_leader(&mut self) {
        self.followed = None;
    }

    pub fn canvass(&mut self, own_last: EntryId, now: Instant) {
        let (rank, until) = (Some((own_last, Reverse(self.id))), now + self.timing.request);
        self.backing = Some(Backing { rank, is_own: true, until });
        self.unreached.clear();
    }

    /// False once a leader has been heard, or a rival backed.
    pub fn is_campaigning(&self) -> bool {
        !self.is_retired && self.backing.as_ref().is_some_and(|backing| backing.is_own)
    }

    /// Returns how long to wait for votes. That doubles with each election that fails, or voters
    /// with slow disks would never have synced one vote before they are asked for the next.
    pub fn stand(&mut self, extra: Duration, now: Instant) -> Duration {
        let longest = self.timing.longest_vote();
        self.backing = Some(Backing { rank: None, is_own: true, until: now + longest });
        let factor = 2u32.saturating_pow(self.candidacies);
        self.candidacies = self.candidacies.saturating_add(1);
        (self.timing.silence + extra).saturating_mul(factor).min(longest)
    }

    /// Rivals that fail together must not try again together, so the pause has a random part.
    pub fn end_campaign(&mut self, extra: Duration, now: Instant) {
        self.backing.take_if(|backing| backing.is_own);
        self.retry_at =
            now + self.pause + extra.mul_f64(self.pause.div_duration_f64(self.timing.silence));
        self.pause = (self.pause * 2).min(self.timing.silence);
    }
}

#[cfg(test)]
mod tests;
