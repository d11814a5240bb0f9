//! What must hold of bytes from a file or a socket before Raft sees them. openraft trusts its
//! input, and panics on a log that no leader could have written.

use protocol::node::{AppendEntries, EntryId, Membership, RaftEntry, SnapshotHead};

use super::store::Contents;

/// Far beyond any real term or index, and far from overflow.
const MAX_COUNT: u64 = 1 << 62;

pub fn is_sane(count: u64) -> bool {
    count < MAX_COUNT
}

/// Whether a log could end in `id` during `term`. Only the first entry comes from no leader.
pub fn could_precede(id: EntryId, term: u64) -> bool {
    is_sane(id.term) && is_sane(id.index) && id.term <= term && (id.term == 0) == (id.index == 0)
}

/// Whether one log could hold both.
pub fn agree(one: EntryId, other: EntryId) -> bool {
    one.cmp(&other) == one.index.cmp(&other.index)
}

pub fn is_whole(membership: &Membership) -> bool {
    let is_member = |id: &_| membership.members.iter().any(|member| member.id == *id);
    matches!(membership.voter_sets.len(), 1 | 2)
        && membership.voter_sets.iter().all(|set| !set.is_empty() && set.iter().all(is_member))
        && membership.members.iter().all(|member| member.id.is_some())
}

/// The id that `entry` has after `previous`, if it can stand there.
pub fn next_id(previous: Option<EntryId>, entry: &RaftEntry) -> Option<EntryId> {
    let id = EntryId { term: entry.term, index: previous.map_or(0, |id| id.index + 1) };
    let has_one_payload = match &entry.membership {
        Some(membership) => entry.data.is_none() && is_whole(membership),
        None => id.index > 0,
    };
    (has_one_payload && could_precede(id, id.term) && previous < Some(id)).then_some(id)
}

pub fn is_sound_head(head: &SnapshotHead, term: u64) -> bool {
    could_precede(head.last, term)
        && could_precede(head.membership_entry, term)
        && head.membership_entry <= head.last
        && agree(head.membership_entry, head.last)
        && is_whole(&head.membership)
}

/// Whether a leader that is at least as recent as this voter's term could have sent `request`.
pub fn is_sound_append(request: &AppendEntries, log: &Contents) -> bool {
    let fits = |id| {
        could_precede(id, request.term)
            && log.allows(id)
            && request.committed.is_none_or(|committed| agree(id, committed))
    };
    if !request.previous.is_none_or(fits) || !request.committed.is_none_or(fits) {
        return false;
    }
    // Up to a matching entry the two logs are the same, so the committed one must be here too.
    if let Some((previous, committed)) = request.previous.zip(request.committed)
        && committed.index < previous.index
        && log.id_at(previous.index) == Some(previous)
        && log.id_at(committed.index).is_some_and(|own| own != committed)
    {
        return false;
    }
    let follow = |previous, entry| next_id(previous, entry).filter(|id| fits(*id)).map(Some);
    request.entries.iter().try_fold(request.previous, follow).is_some()
}
