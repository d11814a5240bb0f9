//! What one sender has lately been allowed. A connection asks the same few questions all the time,
//! and each look-up among many ACLs misses the processor's cache several times.

use std::cell::RefCell;
use std::sync::Arc;

use super::{Acls, Operation, Resource};

const MAX_GRANTS: usize = 8;
/// Clients choose the names.
const MAX_NAME_BYTES: usize = 256;

#[derive(Default)]
pub struct Recall(RefCell<Grants>);

#[derive(Default)]
struct Grants {
    /// Those that made them.
    acls: Option<Arc<Acls>>,
    all: Vec<(Operation, Resource, Box<str>)>,
}

impl Recall {
    pub(super) fn recall_or(
        &self,
        acls: &Arc<Acls>,
        question: (Operation, Resource, &str),
        decide: impl FnOnce() -> bool,
    ) -> bool {
        let mut grants = self.0.borrow_mut();
        if !grants.acls.as_ref().is_some_and(|known| Arc::ptr_eq(known, acls)) {
            *grants = Grants { acls: Some(acls.clone()), all: Vec::new() };
        }
        if grants
            .all
            .iter()
            .any(|(operation, resource, name)| (*operation, *resource, &**name) == question)
        {
            return true;
        }
        let (is_allowed, (operation, resource, name)) = (decide(), question);
        if is_allowed && grants.all.len() < MAX_GRANTS && name.len() <= MAX_NAME_BYTES {
            grants.all.push((operation, resource, name.into()));
        }
        is_allowed
    }
}
