//! Clients of both protocols in one group, under seeded random events.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use protocol::messages::{AWAY_EPOCH, LEAVING_EPOCH};

use crate::members::{Classic, Consumer, Partitions};
use crate::world::{GROUP, OK, World};

const SEATS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Event {
    Act(usize),
    /// Its heartbeat's reply is lost, or it is slow to give up partitions.
    Stumble(usize, bool),
    /// Another process takes the seat, and the old one leaves or just falls silent.
    Restart {
        seat: usize,
        is_classic: bool,
        leaves: bool,
    },
    Pass(u64),
    Grow,
    /// The assignor's runs end, and the next are slow or not.
    Assign(bool),
    FailOver {
        compacts: bool,
        keeps_tombstones: bool,
        salt: u8,
    },
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        30 => (0..SEATS).prop_map(Event::Act),
        4 => (0..SEATS, any::<bool>()).prop_map(|(seat, is_lost)| Event::Stumble(seat, is_lost)),
        3 => (0..SEATS, any::<bool>(), prop::bool::weighted(0.8))
            .prop_map(|(seat, is_classic, leaves)| Event::Restart { seat, is_classic, leaves }),
        3 => (0..8000u64).prop_map(Event::Pass),
        1 => Just(Event::Grow),
        2 => prop::bool::weighted(0.7).prop_map(Event::Assign),
        2 => any::<(bool, bool, u8)>()
            .prop_map(|(compacts, keeps_tombstones, salt)| Event::FailOver { compacts, keeps_tombstones, salt }),
    ]
}

#[derive(Clone)]
enum Client {
    Classic(Classic),
    Consumer(Consumer),
}

impl Client {
    fn act(&mut self, world: &mut World) {
        match self {
            Self::Classic(member) => member.act(world),
            Self::Consumer(member) => member.act(world),
        }
    }

    fn claim(&self) -> ((&str, i32), &Partitions) {
        match self {
            Self::Classic(member) => (member.committer(), &member.owned),
            Self::Consumer(member) => (member.committer(), &member.owned),
        }
    }
}

struct Run {
    world: World,
    clients: Vec<Client>,
    /// Processes that fell silent, and still believe that they own partitions.
    zombies: Vec<Client>,
    partition_count: i32,
    started: usize,
}

impl Run {
    /// The first seat is a static member's.
    fn start(&mut self, seat: usize, is_classic: bool) -> Client {
        self.started += 1;
        let id = format!("m{}", self.started);
        match (is_classic, seat) {
            (true, 0) => Client::Classic(Classic::with_instance("i")),
            (true, _) => Client::Classic(Classic::default()),
            (false, 0) => Client::Consumer(Consumer::with_instance(&id, "i")),
            (false, _) => Client::Consumer(Consumer::new(&id)),
        }
    }

    fn apply(&mut self, event: Event) {
        let world = &mut self.world;
        match event {
            Event::Act(seat) => self.clients[seat].act(world),
            Event::Stumble(seat, is_lost) => match &mut self.clients[seat] {
                Client::Consumer(member) if is_lost => {
                    drop(member.send(world, member.committer().1))
                }
                Client::Consumer(member) => drop(member.heartbeat(world)),
                Client::Classic(_) => {}
            },
            Event::Restart { seat, is_classic, leaves } => {
                match &self.clients[seat] {
                    old if !leaves => self.zombies.push(old.clone()),
                    Client::Classic(old) => drop(old.leave(world)),
                    Client::Consumer(old) => {
                        old.send(world, if seat == 0 { AWAY_EPOCH } else { LEAVING_EPOCH });
                    }
                }
                self.clients[seat] = self.start(seat, is_classic);
            }
            Event::Pass(ms) => world.pass(ms),
            Event::Grow => {
                self.partition_count += 1;
                world.grow_topic("t", self.partition_count);
            }
            Event::Assign(is_slow) => {
                world.assigns_slowly = is_slow;
                world.finish_assignments();
            }
            Event::FailOver { compacts, keeps_tombstones, salt } => {
                if compacts {
                    world.compact(keeps_tombstones, salt);
                }
                self.fail_over();
            }
        }
    }

    fn fail_over(&mut self) {
        let world = &mut self.world;
        let look = |world: &mut World| {
            let classic = world.step(|groups, _| groups.describe_classic(GROUP, 6));
            (world.step(|groups, step| groups.describe_consumer(GROUP, step)), classic)
        };
        let (state, before, offsets) = (world.state(), look(world), world.offsets());
        world.fail_over();
        assert_eq!(world.offsets(), offsets);
        // A classic rebalance is not stored, and an assignment that is due is made at once.
        if ["consumer Stable", "consumer Reconciling", "classic Stable"].contains(&&*state) {
            assert_eq!(look(world), before);
        }
        for client in &mut self.clients {
            if let Client::Classic(member) = client
                && member.waits.is_some_and(|ticket| !world.replies.contains_key(&ticket))
            {
                member.join(world);
            }
        }
    }

    fn check_owners(&mut self) {
        for index in 0..self.partition_count {
            let all = self.clients.iter().chain(&self.zombies).map(Client::claim);
            let owners = all.filter(|(_, owned)| owned.contains(&index));
            let accepted: Vec<_> = owners
                .map(|(who, _)| who)
                .filter(|&who| self.world.commit(who, "t", index, 1) == OK)
                .collect();
            assert!(accepted.len() <= 1, "{accepted:?} all commit partition {index}");
        }
    }

    fn check_that_it_settles(&mut self) {
        self.apply(Event::Assign(false));
        for _ in 0..200 {
            self.clients.iter_mut().for_each(|client| client.act(&mut self.world));
            self.world.pass(500);
        }
        assert!(self.world.state().ends_with("Stable"), "{}", self.world.state());
        let mut owned: Vec<i32> =
            self.clients.iter().flat_map(|it| it.claim().1).copied().collect();
        owned.sort_unstable();
        assert_eq!(owned, Vec::from_iter(0..self.partition_count));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_partition_has_two_owners_and_the_log_holds_the_state(
        interval_ms in prop_oneof![Just(0), Just(1000)],
        protocols in any::<[bool; SEATS]>(),
        ends_with_fail_over in any::<bool>(),
        events in prop::collection::vec(event(), 0..150),
    ) {
        let world = World::new(&format!("group.consumer.assignment.interval.ms={interval_ms}"));
        let mut run = Run { world, clients: Vec::new(), zombies: Vec::new(), partition_count: 4, started: 0 };
        run.clients = (0..SEATS).map(|seat| run.start(seat, protocols[seat])).collect();
        for event in events {
            run.apply(event);
            run.check_owners();
        }
        if ends_with_fail_over {
            run.fail_over();
        }
        run.check_that_it_settles();
    }
}
