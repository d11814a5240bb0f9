//! What the voters of the Raft quorum say to each other.
//!
//! The quorum's files hold [`EntryId`], [`RaftEntry`], [`Ballot`] and [`SnapshotHead`] as they are
//! encoded at wire level 0, so that encoding is permanent.

use bytes::Bytes;

use crate::{Address, BrokerId, Uuid, api, messages};

api!(SurveyVoter = 30020: SurveyVoter => VoterStatus, in 0..=0, flexible from 0);
api!(PreVote = 30021: PreVote => VoteReply, in 0..=0, flexible from 0);
api!(RequestVote = 30022: RequestVote => VoteReply, in 0..=0, flexible from 0);
api!(AppendEntries = 30023: AppendEntries => AppendReply, in 0..=0, flexible from 0);
api!(InstallSnapshot = 30024: InstallSnapshot => AppendReply, in 0..=0, flexible from 0);
api!(HandOver = 30025: HandOver => HandOverReply, in 0..=0, flexible from 0);
api!(Observe = 30026: Observe => VoterList, in 0..=0, flexible from 0);

messages! {
    /// Names an entry. Of two logs, the one that ends in the greater id is the more complete.
    /// The default names the first entry, which lists the voters and comes from no leader.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    EntryId {
        term: u64;
        index: u64;
    }
    /// With neither data nor membership, it is the blank that opens a leader's term.
    RaftEntry {
        term: u64;
        data: Option<Bytes>;
        membership: Option<Membership>;
    }
    Membership {
        /// One set, or two while the voters change. A decision needs a majority of each.
        voter_sets: Vec<Vec<BrokerId>>;
        /// The voters, and nodes that only copy the log.
        members: Vec<Member>;
    }
    Member {
        id: BrokerId;
        address: Address;
    }
    /// A voter's term, and the only node that can have its vote in that term, if any can.
    #[derive(Copy, Eq)]
    Ballot {
        term: u64;
        candidate: BrokerId;
    }
    SnapshotHead {
        last: EntryId;
        /// The entry that set `membership`.
        membership_entry: EntryId;
        membership: Membership;
    }

    /// Asks how a voter stands. It changes nothing there.
    SurveyVoter {
        from: BrokerId;
    }
    VoterStatus {
        id: BrokerId;
        directory_id: Uuid;
        term: u64;
        last: EntryId;
        /// The term in which this process leads, or 0.
        leading_term: u64;
        /// It is not stopping, and has durably caught up since it was last empty.
        may_stand: bool;
        /// The newest in its log, with the addresses that it dials.
        membership: Membership;
        /// The voters of `membership`, and any whose removal it does not know to be committed.
        voters: Vec<BrokerId>;
        /// A later membership than that of the first entry is committed.
        has_changed: bool;
    }

    /// A controller that hears no leader asks to have the log copied to it.
    Observe {
        member: Member;
    }
    /// The committed voters.
    VoterList {
        /// 1 for the first voters, and greater after each change. 0 if none are known.
        version: u64;
        voters: Vec<Member>;
    }

    /// Asks whether an election could be won, before any term is spent on it.
    PreVote {
        candidate: BrokerId;
        /// The candidate's present term.
        term: u64;
        last: EntryId;
    }
    RequestVote {
        candidate: BrokerId;
        term: u64;
        last: EntryId;
    }
    VoteReply {
        is_granted: bool;
        ballot: Ballot;
    }

    /// Without entries, it is a heartbeat.
    AppendEntries {
        leader: BrokerId;
        term: u64;
        /// The leader has long had no majority, and must not keep a follower from electing another.
        is_cut_off: bool;
        /// The entry before `entries`.
        previous: Option<EntryId>;
        entries: Vec<RaftEntry>;
        committed: Option<EntryId>;
    }
    /// One piece of a snapshot. All pieces travel in order on one connection.
    InstallSnapshot {
        leader: BrokerId;
        term: u64;
        head: SnapshotHead;
        position: u64;
        piece: Bytes;
        is_last: bool;
    }
    /// With neither flag, the voter took nothing: its term is later, or it is not ready.
    AppendReply {
        is_accepted: bool;
        lacks_previous: bool;
        ballot: Ballot;
        /// This and the next are only shown to operators.
        directory_id: Uuid;
        applied_offset: u64;
    }

    /// A leader that is about to stop asks a voter to stand, once that has `last`.
    HandOver {
        leader: BrokerId;
        term: u64;
        last: EntryId;
    }
    HandOverReply {
        will_stand: bool;
    }
}
