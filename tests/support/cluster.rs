//! Nodes that share a quorum, and what can be done to them.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use protocol::messages::{CONTROLLER_ENDPOINTS, DescribeClusterRequest};

use super::{Client, Connection, Keyring, Process, Sandbox, Signal, server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Broker,
    Controller,
    Combined,
}

pub const COMBINED: &[Role] = &[Role::Combined; 3];
/// Brokers 1 to 3 and controller 4, so that any brokers may be down.
pub const SEPARATE: &[Role] = &[Role::Broker, Role::Broker, Role::Broker, Role::Controller];

pub struct Cluster {
    /// First, so that the processes end before their ports and directories are given up.
    processes: BTreeMap<i32, Process>,
    pub brokers: BTreeMap<i32, SocketAddr>,
    pub controllers: BTreeMap<i32, SocketAddr>,
    pub ids: Vec<i32>,
    pub keyring: Keyring,
    pub sandbox: Sandbox,
}

impl Cluster {
    /// Writes the files of nodes 1, 2 and so on, and starts none. Each setting is `key=value`.
    pub fn new(roles: &[Role], settings: &[&str]) -> Self {
        let mut sandbox = Sandbox::new();
        let mut addresses_unless = |without| {
            let nodes = (1..).zip(roles).filter(|&(_, &role)| role != without);
            nodes.map(|(id, _)| (id, sandbox.address())).collect()
        };
        let cluster = Self {
            processes: BTreeMap::new(),
            brokers: addresses_unless(Role::Controller),
            controllers: addresses_unless(Role::Broker),
            ids: (1..=roles.len() as i32).collect(),
            keyring: Keyring::default(),
            sandbox,
        };
        for &id in &cluster.ids {
            fs::write(cluster.file(id), cluster.properties(id) + &settings.join("\n")).unwrap();
        }
        cluster
    }

    /// Returns when every node is ready.
    #[track_caller]
    pub fn start(roles: &[Role], settings: &[&str]) -> Self {
        let mut cluster = Self::new(roles, settings);
        cluster.start_all();
        cluster
    }

    fn properties(&self, id: i32) -> String {
        let (mut roles, mut listeners) = (Vec::new(), Vec::new());
        for (role, name, addresses) in [
            ("broker", "PLAINTEXT", &self.brokers),
            ("controller", "CONTROLLER", &self.controllers),
        ] {
            if let Some(address) = addresses.get(&id) {
                roles.push(role);
                listeners.push(format!("{name}://{address}"));
            }
        }
        let voters: Vec<_> = self.controllers.iter().map(|(id, at)| format!("{id}@{at}")).collect();
        format!(
            "node.id={id}\nprocess.roles={}\nlisteners={}\ncontroller.listener.names=CONTROLLER\n\
             controller.quorum.voters={}\nlog.dirs={}\n",
            roles.join(","),
            listeners.join(","),
            voters.join(","),
            self.data_dir(id).display()
        )
    }

    /// Adds to every node's file.
    pub fn configure(&self, settings: &[impl AsRef<str>]) {
        for &id in &self.ids {
            let mut text = fs::read_to_string(self.file(id)).unwrap();
            text.extend(settings.iter().map(|it| format!("\n{}\n", it.as_ref())));
            fs::write(self.file(id), text).unwrap();
        }
    }

    pub fn file(&self, id: i32) -> PathBuf {
        self.sandbox.path(&format!("node-{id}.properties"))
    }

    pub fn data_dir(&self, id: i32) -> PathBuf {
        self.sandbox.path(&format!("node-{id}"))
    }

    /// What starts the node, for a test to add to.
    pub fn command(&self, id: i32) -> Command {
        let mut command = server();
        command.arg(self.file(id));
        command
    }

    /// Does not wait for the node to be ready.
    pub fn spawn_with(&mut self, id: i32, command: &mut Command) -> &mut Process {
        assert!(!self.is_up(id), "node {id} is running");
        let process = self.sandbox.spawn(&format!("node-{id}"), command);
        self.processes.entry(id).or_insert(process)
    }

    pub fn spawn(&mut self, id: i32) -> &mut Process {
        self.spawn_with(id, &mut self.command(id))
    }

    #[track_caller]
    pub fn start_node(&mut self, id: i32) {
        self.spawn(id).await_ready();
    }

    /// Starts the nodes that are down, and waits until all are ready.
    #[track_caller]
    pub fn start_all(&mut self) {
        for id in self.down() {
            self.spawn(id);
        }
        self.processes.values_mut().for_each(Process::await_ready);
    }

    #[track_caller]
    pub fn process(&mut self, id: i32) -> &mut Process {
        self.processes.get_mut(&id).expect("the node is down")
    }

    pub fn is_up(&self, id: i32) -> bool {
        self.processes.contains_key(&id)
    }

    pub fn down(&self) -> Vec<i32> {
        self.ids.iter().copied().filter(|&id| !self.is_up(id)).collect()
    }

    /// SIGKILL.
    #[track_caller]
    pub fn kill(&mut self, id: i32) {
        self.process(id).signal(Signal::KILL);
        self.processes.remove(&id);
    }

    /// SIGKILL, unless it has ended already.
    pub fn discard(&mut self, id: i32) {
        self.processes.remove(&id);
    }

    /// SIGTERM, which must end the node with success.
    #[track_caller]
    pub fn stop(&mut self, id: i32) {
        self.process(id).signal(Signal::TERM);
        let status = self.process(id).await_exit();
        assert!(status.success(), "node {id} ended with {status}");
        self.processes.remove(&id);
    }

    /// Takes the nodes that have ended by themselves for down, and says how each ended.
    pub fn reap(&mut self) -> Vec<String> {
        let mut ended = Vec::new();
        self.processes.retain(|id, process| {
            let Some(status) = process.exit_status() else { return true };
            let output = process.output();
            let last = output.lines().last().unwrap_or_default();
            ended.push(format!("node {id} ended by itself ({status}): {last}"));
            false
        });
        ended
    }

    fn can_answer(&self, id: i32) -> bool {
        self.processes.get(&id).is_some_and(|process| !process.is_paused())
    }

    /// A client of the brokers that are up now, and not paused.
    pub fn client(&self) -> Client {
        let answering = self.brokers.iter().filter(|&(&id, _)| self.can_answer(id));
        Client::new(answering.map(|(_, &address)| address))
    }

    #[track_caller]
    pub fn connect(&self, broker: i32) -> Connection {
        Connection::open(self.brokers[&broker]).unwrap()
    }

    /// Which controller `voter` takes for the active one.
    pub fn controller_according_to(&self, voter: i32) -> Option<i32> {
        let address = self.controllers.get(&voter).filter(|_| self.can_answer(voter))?;
        let request =
            DescribeClusterRequest { endpoint_type: CONTROLLER_ENDPOINTS, ..Default::default() };
        let reply = Connection::open_impatient(*address).ok()?.call(&request, 1).ok()?;
        reply.controller_id.is_some().then_some(reply.controller_id.0)
    }

    /// The controller that names itself, and that a majority names.
    pub fn active_controller(&self) -> Option<i32> {
        let opinion = |&voter: &i32| Some((voter, self.controller_according_to(voter)?));
        let opinions: Vec<(i32, i32)> = self.controllers.keys().filter_map(opinion).collect();
        let votes = |id| opinions.iter().filter(|&&(_, named)| named == id).count();
        let is_active = |&&(voter, named): &&(i32, i32)| {
            voter == named && votes(named) > self.controllers.len() / 2
        };
        opinions.iter().find(is_active).map(|&(voter, _)| voter)
    }
}
