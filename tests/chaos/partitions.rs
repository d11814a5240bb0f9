//! Which lanes of the network each kind of partition takes.

use crate::proxy::{Dialler, Flow, Lane, Port, Route};
use crate::random::Random;
use crate::support::Cluster;

const BOTH_FLOWS: &[Flow] = &[Flow::Requests, Flow::Replies];
const BOTH_PORTS: &[Port] = &[Port::Broker, Port::Controller];

/// The routes between one node and some others.
#[derive(Debug)]
pub struct Border {
    node: i32,
    others: Vec<i32>,
    ports: &'static [Port],
}

/// The flows that fall silent on the connections that a node dials, and on those that it accepts.
pub type Silence = (&'static [Flow], &'static [Flow]);

pub const TWO_WAY: Silence = (BOTH_FLOWS, BOTH_FLOWS);
pub const ONE_WAY: &[Silence] = &[
    // The node is not heard, or hears nothing.
    (&[Flow::Requests], &[Flow::Replies]),
    (&[Flow::Replies], &[Flow::Requests]),
    // As behind a firewall: it cannot dial, or cannot be dialled.
    (BOTH_FLOWS, &[]),
    (&[], BOTH_FLOWS),
];

impl Border {
    /// Without its broker ports a node lags and is not fenced, and without the others the reverse.
    pub fn draw(cluster: &Cluster, node: i32, random: &mut Random) -> Self {
        let mut others = others(cluster, node);
        if random.below(3) == 0 {
            let kept = 1 + random.below(others.len() - 1);
            others = (0..kept).map(|_| others.swap_remove(random.below(others.len()))).collect();
        }
        let ports = match cluster.brokers.contains_key(&node) {
            true => random.pick(&[BOTH_PORTS, &[Port::Broker], &[Port::Controller]]),
            false => BOTH_PORTS,
        };
        Self { node, others, ports }
    }

    /// It leaves a combined node its broker's work.
    pub fn around_voter(cluster: &Cluster, node: i32) -> Self {
        Self { node, others: others(cluster, node), ports: &[Port::Controller] }
    }

    pub fn lanes(&self, (dialled, accepted): Silence) -> Vec<Lane> {
        let mut lanes = Vec::new();
        for (&other, &port) in
            self.others.iter().flat_map(|id| self.ports.iter().map(move |port| (id, port)))
        {
            for (from, to, flows) in [(self.node, other, dialled), (other, self.node, accepted)] {
                let route = Route { from: Dialler::Node(from), to, port };
                lanes.extend(flows.iter().map(|&flow| (route, flow)));
            }
        }
        lanes
    }
}

fn others(cluster: &Cluster, node: i32) -> Vec<i32> {
    cluster.ids.iter().copied().filter(|&id| id != node).collect()
}

pub fn from_clients(to: i32) -> Route {
    Route { from: Dialler::Client, to, port: Port::Broker }
}

/// With only the replies held, writers send again what the broker has already appended.
pub fn client_flows(random: &mut Random) -> &'static [Flow] {
    random.pick(&[BOTH_FLOWS, &[Flow::Requests], &[Flow::Replies]])
}
