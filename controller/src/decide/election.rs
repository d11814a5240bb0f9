//! Every rule that picks a leader or an eligible leader replica.

use metadata::Partition;
use protocol::BrokerId;

/// What is asked of a partition.
#[derive(Debug, Default)]
pub struct Revision {
    pub isr: Vec<BrokerId>,
    /// It may have lost records, so it is no longer eligible.
    pub restarted_uncleanly: Option<BrokerId>,
    /// The leader proposed this. That ends a recovery, and raises the partition epoch even if
    /// nothing else changes, since the leader waits for exactly that.
    pub is_from_leader: bool,
}

pub struct Standing<'a> {
    pub min_isr: usize,
    pub allows_unclean: bool,
    pub is_active: &'a dyn Fn(BrokerId) -> bool,
}

/// Where a new leader came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    Isr,
    Elr,
    LastKnownLeader,
    Unclean,
}

/// The partition's next state, if it differs.
pub fn revise(
    old: &Partition,
    revision: &Revision,
    standing: &Standing<'_>,
) -> Option<(Partition, Option<Election>)> {
    let mut new = Partition { isr: revision.isr.clone(), ..old.clone() };
    new.is_recovering &= !revision.is_from_leader;
    // Whoever left as the watermark froze holds everything below it.
    let was_complete = |id: &BrokerId| old.elr.contains(id) || old.isr.contains(id);
    let complete = old.replicas.iter().copied().filter(was_complete);
    new.elr = complete.filter(|&id| Some(id) != revision.restarted_uncleanly).collect();

    let mut election = None;
    if !(new.isr.contains(&old.leader) && (standing.is_active)(old.leader)) {
        let winner = elect(&new, standing);
        election = winner.map(|(_, election)| election);
        install(&mut new, winner);
    }
    let has_min_isr = new.isr.len() >= standing.min_isr;
    new.elr.retain(|id| !has_min_isr && !new.isr.contains(id));

    if new == *old && !revision.is_from_leader {
        return None;
    }
    new.partition_epoch.0 += 1;
    new.leader_epoch.0 += i32::from(new.leader != old.leader || election.is_some());
    Some((new, election))
}

fn elect(partition: &Partition, standing: &Standing<'_>) -> Option<(BrokerId, Election)> {
    let first_of = |candidates: &[BrokerId], election| {
        let mut replicas = partition.replicas.iter().copied();
        replicas
            .find(|id| candidates.contains(id) && (standing.is_active)(*id))
            .map(|id| (id, election))
    };
    let clean = match (&partition.isr[..], &partition.elr[..]) {
        ([], []) => first_of(&[partition.last_known_leader], Election::LastKnownLeader),
        ([], elr) => first_of(elr, Election::Elr),
        (isr, _) => first_of(isr, Election::Isr),
    };
    clean.or_else(|| {
        first_of(&partition.replicas, Election::Unclean).filter(|_| standing.allows_unclean)
    })
}

fn install(partition: &mut Partition, winner: Option<(BrokerId, Election)>) {
    let Some((leader, election)) = winner else {
        if partition.leader.is_some() {
            partition.last_known_leader = partition.leader;
        }
        partition.leader = BrokerId::NONE;
        return;
    };
    (partition.leader, partition.last_known_leader) = (leader, BrokerId::NONE);
    if election != Election::Isr {
        partition.isr = vec![leader];
    }
    if matches!(election, Election::LastKnownLeader | Election::Unclean) {
        // Records may be lost, so the old guarantees are void.
        partition.elr.clear();
        partition.is_recovering = true;
    }
}
