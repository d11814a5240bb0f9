//! Whom an empty node must hear from.
//!
//! The most complete log that it has heard of names the voters. Had those been replaced, a majority
//! of them would hold a more complete log, so asking them leads on to the present ones.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use protocol::BrokerId;
use protocol::node::VoterStatus;

use crate::quorum::peers::list;
use crate::quorum::roster;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Join,
    /// These voters have yet to answer.
    Await(Vec<BrokerId>),
    /// No answer so far tells who the voters are.
    Search,
    /// That node's quorum is not the one that the settings describe.
    Mismatch(BrokerId, String),
}

/// `first` lists the voters that this node would found a quorum with, if any.
pub fn judge(
    own: BrokerId,
    first: &[BrokerId],
    heard: &BTreeMap<BrokerId, VoterStatus>,
) -> Verdict {
    let await_silent = |voters: &[BrokerId]| {
        let silent = voters.iter().copied().filter(|id| *id != own && !heard.contains_key(id));
        match Vec::from_iter(silent) {
            silent if silent.is_empty() => Verdict::Join,
            silent => Verdict::Await(silent),
        }
    };
    let mismatch = |status: &VoterStatus| Verdict::Mismatch(status.id, list(&status.voters));
    let Some(best) = most_complete(heard) else {
        let mut founders = first.iter().filter_map(|id| heard.get(id));
        return match founders.find(|status| status.voters != first) {
            Some(status) => mismatch(status),
            None if first.is_empty() => Verdict::Search,
            None => await_silent(first),
        };
    };
    if !best.may_stand {
        return Verdict::Search; // It is being filled itself, and may not have the voters yet.
    }
    if !best.has_changed && !first.is_empty() && best.voters != first {
        return mismatch(best);
    }
    // No decision rested on a node that is not a voter, so a majority can vouch for that.
    let remembers =
        |id| heard.get(&id).is_some_and(|status| status.last.term > 0 && status.may_stand);
    if !best.voters.contains(&own) && roster::is_quorum(&best.membership, remembers) {
        return Verdict::Join;
    }
    match await_silent(&best.voters) {
        Verdict::Join if !best.voters.contains(&own) => Verdict::Search,
        verdict => verdict,
    }
}

/// Among those that hold an entry from an elected leader.
pub fn most_complete(heard: &BTreeMap<BrokerId, VoterStatus>) -> Option<&VoterStatus> {
    let filled = heard.values().filter(|status| status.last.term > 0);
    filled.max_by_key(|it| (it.last, it.may_stand, Reverse(it.voters.len()), it.leading_term))
}

#[cfg(test)]
mod tests {
    use protocol::node::{EntryId, Membership};

    use super::*;

    fn ids(numbers: &[i32]) -> Vec<BrokerId> {
        numbers.iter().copied().map(BrokerId).collect()
    }

    /// The voters change at entry 10.
    fn status(id: i32, index: u64, voters: &[i32]) -> VoterStatus {
        VoterStatus {
            id: BrokerId(id),
            last: EntryId { term: index.min(1), index },
            may_stand: index > 0,
            voters: ids(voters),
            membership: Membership { voter_sets: vec![ids(voters)], members: Vec::new() },
            has_changed: index >= 10,
            ..Default::default()
        }
    }

    #[test]
    fn an_empty_node_follows_the_most_complete_log_to_the_voters() {
        use Verdict::{Await, Join, Mismatch, Search};
        const OLD: &[i32] = &[1, 2, 3];
        const NEW: &[i32] = &[1, 2, 4];
        const OTHERS: &[i32] = &[2, 3, 4];
        #[rustfmt::skip]
        let cases: [(&str, &[i32], Vec<VoterStatus>, Verdict); 11] = [
            ("a founder needs all", OLD, vec![status(2, 0, OLD)], Await(ids(&[3]))),
            ("and has them", OLD, vec![status(2, 0, OLD), status(3, 0, OLD)], Join),
            ("founders differ", OLD, vec![status(2, 0, NEW)], Mismatch(BrokerId(2), "1,2,4".into())),
            ("a wrong list", OLD, vec![status(2, 5, NEW)], Mismatch(BrokerId(2), "1,2,4".into())),
            ("an outdated list", OLD, vec![status(2, 12, NEW), status(3, 5, OLD)], Await(ids(&[4]))),
            ("without the removed", OLD, vec![status(2, 12, NEW), status(4, 12, NEW)], Join),
            ("no list founds nothing", &[], vec![status(2, 0, OLD), status(3, 0, OLD)], Search),
            ("a voter with no list", &[], vec![status(2, 5, OLD)], Await(ids(&[3]))),
            ("a newcomer needs a majority", &[], vec![status(2, 5, OTHERS), status(3, 0, OTHERS)], Await(ids(&[4]))),
            ("of those that are whole", &[], vec![status(2, 5, OTHERS), VoterStatus { may_stand: false, ..status(3, 4, OTHERS) }], Await(ids(&[4]))),
            ("and no more", &[], vec![status(2, 5, OTHERS), status(3, 5, OTHERS)], Join),
        ];
        for (case, first, heard, expected) in cases {
            let heard = heard.into_iter().map(|status| (status.id, status)).collect();
            assert_eq!(judge(BrokerId(1), &ids(first), &heard), expected, "{case}");
        }
    }
}
