//! The kills that a seed asks for.

use std::time::Duration;

use crate::random::Random;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A partition's leader that is not the active controller.
    Leader,
    ActiveController,
    /// Any node that is up, and by preference one that is still starting.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    /// Every node is up, and every ISR full.
    Healed,
    /// On the heels of the last kill, whose victim is still down.
    Together,
    /// As soon as the last victim, which is still down, has been replaced.
    AfterElection,
    /// The last victim is opening its logs or registering.
    DuringRestart,
    /// The last victim has just begun to fetch.
    DuringCatchUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kill {
    pub target: Target,
    pub moment: Moment,
    /// How long the last victim stays down, if this moment restarts it.
    pub downtime: Duration,
    /// From the moment to the kill.
    pub delay: Duration,
    /// Decides among the possible victims.
    pub choice: usize,
}

/// Of every four kills, two hit a leader and one the active controller.
pub fn plan(random: &mut Random, count: usize) -> Vec<Kill> {
    use Moment::*;
    let (mut kills, mut hand) = (Vec::new(), Vec::new());
    while kills.len() < count {
        if hand.is_empty() {
            hand = vec![Target::Leader, Target::Leader, Target::ActiveController, Target::Any];
        }
        let target = hand.swap_remove(random.below(hand.len()));
        // Without enough healing, most leaders would have no full ISR to settle with.
        let moments =
            [Healed, Healed, Healed, Together, AfterElection, DuringRestart, DuringCatchUp];
        let moment = random.pick(&moments);
        let delay = random.up_to_ms(if matches!(moment, Healed | DuringRestart) { 60 } else { 4 });
        let (downtime, choice) = (random.up_to_ms(80), random.below(1 << 16));
        kills.push(Kill { target, moment, downtime, delay, choice });
    }
    kills
}

#[test]
fn a_seed_fixes_the_plan_and_a_longer_run_starts_alike() {
    assert_eq!(plan(&mut Random(7), 20), plan(&mut Random(7), 200)[..20]);
    assert_ne!(plan(&mut Random(7), 20), plan(&mut Random(8), 20));
}
