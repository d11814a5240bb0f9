//! How long writes stall when a node dies, freezes or stops.

use std::slice;
use std::thread::sleep;
use std::time::{Duration, Instant};

use protocol::messages::{ElectLeadersRequest, PREFERRED_ELECTION};
use protocol::{BrokerId, Request};

use super::PARTITIONS;
use super::speed::SMALL;
use crate::Options;
use crate::cluster::{Cluster, Fault, Topic, wait_for};
use crate::load::{Flood, Paced, Until};
use crate::report::{Goal, Report};
use crate::support::Connection;
use crate::topics::REPLICAS;

/// Records a second. One is then due within half a millisecond of any fault.
pub const RATE: u32 = 2000;
/// The writing goes on for so long after the victim has been replaced.
pub const AFTERMATH: Duration = Duration::from_secs(1);
/// Every restart makes a JVM cold again, so a whole warm-up would be wasted.
const WARM_UP_DIVISOR: u32 = 10;
const ELECTION_PAUSE: Duration = Duration::from_millis(100);

pub fn measure(cluster: &mut Cluster, options: &Options, report: &mut Report) {
    let route = cluster.create_replicated("failover", PARTITIONS, &[]);
    cluster.warm_up(options.longest_warm_up() / WARM_UP_DIVISOR, |time| {
        Flood::connect(&route, SMALL).run(Until::Time(time), None);
    });
    let faults = [
        (Fault::Freeze, "Stall after a freeze, ms", 4.0),
        (Fault::Terminate, "Stall after SIGTERM, ms", 5.0),
        (Fault::Kill, "Stall after kill -9, ms", 40.0),
    ];
    let topics = slice::from_ref(&route.topic);
    for (fault, name, target) in faults {
        for victim in cluster.brokers().into_iter().cycle().take(options.rounds as usize) {
            restore_leaders(cluster, &route.topic);
            let paced = Paced::start(cluster, &route.topic, RATE);
            cluster.strike(victim, fault);
            await_replacement(cluster, victim, topics);
            sleep(AFTERMATH);
            let ledger = paced.finish();
            report.add(name, Goal::LowerBy(target), ledger.delays.percentile_ms(100.0));
            let return_seconds = bring_back(cluster, victim, topics);
            if fault == Fault::Kill {
                report.add("Restart to full ISR, s", Goal::LowerBy(10.0), return_seconds);
            }
            ledger.audit(cluster);
        }
    }
}

/// Until both survivors say that every partition has another leader.
pub fn await_replacement(cluster: &Cluster, victim: BrokerId, topics: &[Topic]) {
    let mut survivors = cluster.brokers();
    survivors.retain(|&broker| broker != victim);
    cluster.await_partitions("new leaders", &survivors, topics, |partition| {
        let leader = partition.leader;
        leader.is_some() && leader != victim && !partition.isr.contains(&victim)
    });
}

/// Returns the seconds until every broker says that every ISR is full.
pub fn bring_back(cluster: &mut Cluster, victim: BrokerId, topics: &[Topic]) -> f64 {
    let start = Instant::now();
    cluster.revive(victim);
    await_full_isrs(cluster, topics);
    start.elapsed().as_secs_f64()
}

pub fn await_full_isrs(cluster: &Cluster, topics: &[Topic]) {
    cluster.await_partitions("full ISRs", &cluster.brokers(), topics, |partition| {
        partition.isr.len() == REPLICAS as usize
    });
}

/// So that the next victim leads its share.
pub fn restore_leaders(cluster: &Cluster, topic: &Topic) {
    let request = ElectLeadersRequest { election_type: PREFERRED_ELECTION, ..Default::default() };
    wait_for("the preferred leaders", || {
        if cluster.describe(topic)?.iter().all(|it| it.leader == it.replicas[0]) {
            return Some(());
        }
        let mut broker = Connection::open(cluster.address(cluster.brokers()[0])).ok()?;
        broker.call(&request, ElectLeadersRequest::API.newest).ok()?;
        sleep(ELECTION_PAUSE);
        None
    });
}
