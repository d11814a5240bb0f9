//! Every rule that picks a leader or an eligible leader replica, or ends a reassignment.

use metadata::Partition;
use protocol::{BrokerId, effective_min_isr};

/// What follows from a change depends on who makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Routine,
    /// The leader proposed it. That ends a recovery, and raises the partition epoch even if nothing
    /// else changes, since the leader waits for exactly that.
    Proposal {
        is_drained: bool,
    },
    /// The broker may have lost records, so it is no longer eligible.
    UncleanRestart(BrokerId),
    /// The replica can no longer vouch for its log. Its broker's epoch stays, so a new leader epoch
    /// is what keeps its fetches from before the fault apart from those after it.
    Resignation(BrokerId),
    /// The broker is gone for good.
    Removal(BrokerId),
    /// An ELR holds only for the minimum that it was built under. The partition epoch rises, so
    /// that no proposal made under the old minimum is accepted.
    NewMinIsr,
    /// No replica is known to be complete, and this one is to lead anyway.
    Appointment(BrokerId),
}

pub struct Standing<'a> {
    /// `min.insync.replicas`
    pub configured_min_isr: i32,
    pub has_elr: bool,
    pub is_active: &'a dyn Fn(BrokerId) -> bool,
}

/// Where a new leader came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    Isr,
    Elr,
    Appointed,
}

/// The partition's next state, if it differs. `new` is `old` with the ISR, the assignment or the
/// successor that is asked for.
pub fn revise(
    old: &Partition,
    mut new: Partition,
    occasion: Occasion,
    standing: &Standing<'_>,
) -> Option<(Partition, Option<Election>)> {
    if new.isr.is_empty()
        && !standing.has_elr
        && occasion != Occasion::Removal(old.isr.first().copied().unwrap_or_default())
    {
        new.isr = old.isr.clone(); // Without an ELR, the last member's seat waits for it.
    }
    new.is_recovering &= !matches!(occasion, Occasion::Proposal { .. });
    gather_eligible(old, &mut new, occasion, standing);

    let is_drained = occasion == Occasion::Proposal { is_drained: true } && old.successor.is_some();
    let winner = choose_leader(&new, occasion, is_drained, standing);
    let election = install(&mut new, winner);
    // The leader appends no more in an epoch in which it was asked to drain.
    let mut ends_epoch = is_drained || new.leader != old.leader || election.is_some();
    ends_epoch |= matches!(occasion, Occasion::Resignation(_));
    if ends_epoch {
        new.successor = BrokerId::NONE;
    }
    ends_epoch |= advance_reassignment(&mut new, standing);

    let has_min_isr =
        new.isr.len() >= effective_min_isr(standing.configured_min_isr, new.replicas.len());
    for seats in [&mut new.elr, &mut new.once_complete] {
        seats.retain(|id| !has_min_isr && new.replicas.contains(id) && !new.isr.contains(id));
    }
    new.offline.retain(|id| new.replicas.contains(id));
    if new == *old
        && !ends_epoch
        && !matches!(occasion, Occasion::Proposal { .. } | Occasion::NewMinIsr)
    {
        return None;
    }
    new.partition_epoch.0 += 1;
    new.leader_epoch.0 += i32::from(ends_epoch);
    Some((new, election))
}

/// Whoever left the ISR as the watermark froze holds everything below it. Members of the new ISR are
/// taken out at the end.
fn gather_eligible(
    old: &Partition,
    new: &mut Partition,
    occasion: Occasion,
    standing: &Standing<'_>,
) {
    new.elr.clear();
    for &id in old.replicas.iter().filter(|id| old.elr.contains(id) || old.isr.contains(id)) {
        match occasion {
            Occasion::UncleanRestart(doubted) | Occasion::Resignation(doubted) if doubted == id => {
                new.once_complete.push(id)
            }
            Occasion::NewMinIsr => new.once_complete.push(id),
            _ if standing.has_elr => new.elr.push(id),
            _ => {}
        }
    }
    if let Occasion::Removal(gone) = occasion {
        new.elr.retain(|&id| id != gone);
        new.once_complete.retain(|&id| id != gone);
    }
}

enum Winner {
    Sitting,
    Elected(BrokerId, Election),
    Nobody,
}

fn choose_leader(
    partition: &Partition,
    occasion: Occasion,
    is_drained: bool,
    standing: &Standing<'_>,
) -> Winner {
    let Partition { leader, isr, elr, successor, removing, offline, .. } = partition;
    if let Occasion::Appointment(id) = occasion {
        return Winner::Elected(id, Election::Appointed);
    }
    let able = |among: &[BrokerId], id: &BrokerId| {
        among.contains(id) && (standing.is_active)(*id) && !offline.contains(id)
    };
    let first_of =
        |among: &[BrokerId]| partition.replicas.iter().copied().find(|id| able(among, id));
    if able(isr, leader) {
        // ELR members are complete only up to the watermark, so a successor is from the ISR.
        let takes_over = is_drained
            && successor != leader
            && able(isr, successor)
            && !removing.contains(successor);
        return if takes_over {
            Winner::Elected(*successor, Election::Isr)
        } else {
            Winner::Sitting
        };
    }
    let (among, election) =
        if isr.is_empty() { (elr, Election::Elr) } else { (isr, Election::Isr) };
    first_of(among).map_or(Winner::Nobody, |id| Winner::Elected(id, election))
}

fn install(partition: &mut Partition, winner: Winner) -> Option<Election> {
    let (leader, election) = match winner {
        Winner::Sitting => return None,
        Winner::Elected(leader, election) => (leader, election),
        Winner::Nobody => {
            if partition.leader.is_some() {
                partition.last_known_leader = std::mem::take(&mut partition.leader);
            }
            return None;
        }
    };
    (partition.leader, partition.last_known_leader) = (leader, BrokerId::NONE);
    if election != Election::Isr {
        partition.isr = vec![leader];
    }
    if election == Election::Appointed {
        // Records may be lost, so the old guarantees are void.
        partition.elr.clear();
        partition.is_recovering = true;
    }
    Some(election)
}

/// Ends a reassignment whose new replicas are in sync, or asks a leader that must go to drain.
/// True if it removed a replica.
fn advance_reassignment(partition: &mut Partition, standing: &Standing<'_>) -> bool {
    if !partition.is_reassigning() || !partition.leader.is_some() {
        return false;
    }
    let Partition { replicas, isr, elr, once_complete, adding, removing, .. } = &*partition;
    let target: Vec<BrokerId> =
        replicas.iter().copied().filter(|id| !removing.contains(id)).collect();
    let in_sync: Vec<BrokerId> = target.iter().copied().filter(|id| isr.contains(id)).collect();
    let min_isr = effective_min_isr(standing.configured_min_isr, target.len());
    // Going back to the original replicas need not wait for min ISR, unless that would leave too few
    // with the committed records.
    let has_seat =
        |id: &&BrokerId| [isr, elr, once_complete].iter().any(|seats| seats.contains(id));
    let keeps_enough = target.iter().filter(has_seat).count() >= min_isr
        || !removing.iter().any(|id| has_seat(&id));
    let needed = if adding == removing && keeps_enough { 1 } else { min_isr };
    if in_sync.len() < needed || target.iter().any(|id| adding.contains(id) && !isr.contains(id)) {
        return false;
    }
    if removing.contains(&partition.leader) {
        partition.successor = in_sync[0];
        return false;
    }
    let removes = !removing.is_empty();
    (partition.replicas, partition.isr) = (target, in_sync);
    (partition.adding, partition.removing) = (Vec::new(), Vec::new());
    if removes
        && partition.successor.is_some()
        && !partition.replicas.contains(&partition.successor)
    {
        partition.successor = BrokerId::NONE;
    }
    removes
}
