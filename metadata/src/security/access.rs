//! What one sender may do, by the rules of Kafka's StandardAuthorizer.

use std::cell::RefCell;

use protocol::messages::{ALL_CLUSTER_OPERATIONS, ALL_GROUP_OPERATIONS, ALL_TOPIC_OPERATIONS};
use protocol::{ErrorCode, Sender, TopicId, quoted};

use super::acl::CLUSTER_NAME;
use super::acls::Finding;
use super::{Operation, Recall, Resource};
use crate::Image;
use crate::settings::NodeConfig;

/// It lasts for one look at a request or a reply.
pub struct Access<'a> {
    pub image: &'a Image,
    pub config: &'a NodeConfig,
    sender: &'a Sender,
    /// The answer to every question, if the ACLs have no say.
    blanket: Option<bool>,
    recall: Option<&'a Recall>,
    /// The first in words, and how many more there were.
    denials: RefCell<Option<(String, usize)>>,
}

impl<'a> Access<'a> {
    /// Until the image `is_current` it may lack ACLs, and only super users are served.
    pub fn new(
        config: &'a NodeConfig,
        image: &'a Image,
        is_current: bool,
        sender: &'a Sender,
    ) -> Self {
        let blanket = match config.security.restricts(sender) {
            true => (!is_current).then_some(false),
            false => Some(true),
        };
        Self { image, config, sender, blanket, recall: None, denials: RefCell::default() }
    }

    /// `recall` must be this sender's alone.
    pub fn recalling(self, recall: Option<&'a Recall>) -> Self {
        Self { recall, ..self }
    }

    /// For what is left out without a word. It is no denial.
    pub fn may(&self, operation: Operation, resource: Resource, name: &str) -> bool {
        let acls = &self.image.acls;
        let decide = || match acls.find(self.sender, operation, resource, name) {
            Finding::Unguarded => self.config.security.allows_unguarded(),
            finding => finding == Finding::Allowed,
        };
        match (self.blanket, self.recall) {
            (Some(answer), _) => answer,
            (None, Some(recall)) => recall.recall_or(acls, (operation, resource, name), decide),
            (None, None) => decide(),
        }
    }

    pub fn may_on_cluster(&self, operation: Operation) -> bool {
        self.may(operation, Resource::Cluster, CLUSTER_NAME)
    }

    pub fn may_on_some(&self, operation: Operation, resource: Resource) -> bool {
        // Only what holds for every name covers the empty one.
        self.may(operation, resource, "")
            || (self.blanket.is_none()
                && self.image.acls.allow_any(self.sender, operation, resource))
    }

    /// For what the sender has asked for.
    pub fn require(
        &self,
        operation: Operation,
        resource: Resource,
        name: &str,
    ) -> Result<(), ErrorCode> {
        if self.may(operation, resource, name) {
            return Ok(());
        }
        match &mut *self.denials.borrow_mut() {
            Some((_, more)) => *more += 1,
            none => *none = Some((format!("{operation:?} on {resource:?} {}", quoted(name)), 0)),
        }
        Err(resource.denial())
    }

    pub fn require_on_cluster(&self, operation: Operation) -> Result<(), ErrorCode> {
        self.require(operation, Resource::Cluster, CLUSTER_NAME)
    }

    /// For a topic that is named by its id if the name is empty.
    pub fn require_on_topic(
        &self,
        operation: Operation,
        name: &str,
        id: TopicId,
    ) -> Result<(), ErrorCode> {
        match self.image.topics.get(&id).filter(|_| name.is_empty()) {
            Some(topic) => self.require(operation, Resource::Topic, &topic.name),
            // It must not be passed on, as the topic might exist by then.
            None if id.is_some() && name.is_empty() => Err(ErrorCode::UNKNOWN_TOPIC_ID),
            None => self.require(operation, Resource::Topic, name),
        }
    }

    /// An authorized-operations field.
    pub fn operations(&self, resource: Resource, name: &str) -> i32 {
        let all = match resource {
            Resource::Topic => ALL_TOPIC_OPERATIONS,
            Resource::Group => ALL_GROUP_OPERATIONS,
            Resource::Cluster => ALL_CLUSTER_OPERATIONS,
            Resource::TransactionalId => 0,
        };
        let allowed = Operation::EACH.into_iter().filter(|&it| self.may(it, resource, name));
        all & allowed.map(|operation| 1 << operation as i32).sum::<i32>()
    }

    /// Likewise. It is empty for a sender who may not describe the cluster.
    pub fn cluster_operations(&self) -> i32 {
        match self.may_on_cluster(Operation::Describe) {
            true => self.operations(Resource::Cluster, CLUSTER_NAME),
            false => 0,
        }
    }

    /// The line for the audit log, if anything has been denied in a request of this API.
    pub fn into_audit_line(self, api: &str) -> Option<String> {
        let (first, more) = self.denials.into_inner()?;
        let more = if more > 0 { format!(", and {more} more") } else { String::new() };
        let why = match self.blanket {
            Some(_) => ": until the ACLs are loaded, only super.users are served",
            None => "",
        };
        Some(format!("denied {api} to {}: {first}{more}{why}", self.sender))
    }
}
