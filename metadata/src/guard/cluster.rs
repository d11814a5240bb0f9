//! The APIs that need one operation on the cluster.

use protocol::messages::*;
use protocol::{Admin, ErrorCode};

use super::{Guarded, Verdict, explained, message};
use crate::security::Access;
use crate::security::Operation::{Alter, AlterConfigs, Describe, DescribeConfigs};

macro_rules! forwarded {
    ($($request:ty => $operation:expr,)*) => {$(
        impl Guarded for $request {
            const IS_FORWARDED: bool = true;

            fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
                Verdict::unless(access.require_on_cluster($operation), |code| {
                    self.refused(&explained(code))
                })
            }
        }
    )*};
}

forwarded! {
    ElectLeadersRequest => Alter,
    ReassignRequest => Alter,
    ListReassignmentsRequest => Describe,
    UpdateFeaturesRequest => Alter,
    UnregisterBrokerRequest => Alter,
    DescribeQuorumRequest => Describe,
    AddRaftVoterRequest => Alter,
    RemoveRaftVoterRequest => Alter,
    CreateAclsRequest => Alter,
    DeleteAclsRequest => Alter,
    AlterUsersRequest => Alter,
    AlterQuotasRequest => AlterConfigs,
}

macro_rules! answered_here {
    ($($request:ty => $operation:expr, $refused:expr;)*) => {$(
        impl Guarded for $request {
            fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
                Verdict::unless(access.require_on_cluster($operation), $refused)
            }
        }
    )*};
}

answered_here! {
    AclFilter => Describe, |code| explained(code).into();
    DescribeQuotasRequest => DescribeConfigs, |code| explained(code).into();
    DescribeUsersRequest => Describe,
        |error| DescribeUsersReply { error, error_message: message(error), ..Default::default() };
    DescribeLogDirsRequest => Describe, |error| DescribeLogDirsReply { error, ..Default::default() };
    ListConfigResourcesRequest => DescribeConfigs,
        |error| ListConfigResourcesReply { error, ..Default::default() };
}

/// Every client must be able to find the brokers.
impl Guarded for DescribeClusterRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        if self.endpoint_type == CONTROLLER_ENDPOINTS
            && let Err(error) = access.require_on_cluster(Alter)
        {
            let error_message = message(error);
            return Verdict::Refuse(DescribeClusterReply {
                error,
                error_message,
                ..Default::default()
            });
        }
        let is_asked = self.include_authorized_operations;
        Verdict::amend(move |reply: &mut DescribeClusterReply, access| {
            if is_asked && reply.error == ErrorCode::NONE {
                reply.authorized_operations = access.cluster_operations();
            }
        })
    }
}
