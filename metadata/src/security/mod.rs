//! The cluster's ACLs, SCRAM users and quotas, and what follows from them for one sender.

mod access;
mod acl;
mod acls;
mod meters;
mod quotas;
mod recall;
pub(crate) mod stored;
mod users;

pub use access::Access;
pub use acl::{Operation, Resource, check_acl, check_filter};
pub use acls::Acls;
pub use meters::{Meter, Meters};
pub use quotas::{AddressRates, Entity, Quota, Quotas};
pub use recall::Recall;
pub use users::Users;
