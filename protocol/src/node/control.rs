//! What a broker asks of the controllers. Only the active one answers without `NOT_CONTROLLER`.

use bytes::Bytes;

use crate::messages::FeatureRange;
use crate::{
    Address, BrokerEpoch, BrokerId, ErrorCode, LeaderEpoch, PartitionEpoch, PartitionId, Uuid, api,
    messages,
};

api!(AwaitController = 30010: AwaitController => AwaitControllerReply, in 0..=0, flexible from 0);
api!(RegisterBroker = 30011: RegisterBroker => RegisterBrokerReply, in 0..=0, flexible from 0);
api!(Heartbeat = 30012: Heartbeat => HeartbeatReply, in 0..=0, flexible from 0);
api!(PullMetadata = 30013: PullMetadata => PullMetadataReply, in 0..=0, flexible from 0);
api!(AlterPartition = 30014: AlterPartition => AlterPartitionReply, in 0..=0, flexible from 0);
api!(AllocateProducerIds = 30015: AllocateProducerIds => ProducerIdBlock, in 0..=0, flexible from 0);
api!(Forward = 30016: Forward => ForwardReply, in 0..=0, flexible from 0);
api!(Resign = 30017: Resign => ResignReply, in 0..=0, flexible from 0);
api!(ForwardFor = 30018: ForwardFor => ForwardReply, in 0..=0, flexible from 0);

messages! {
    /// A long poll that a broker keeps open at every voter, to hear of a new active controller
    /// the moment that there is one.
    AwaitController {
        /// The voter answers early only if it is active in a later term than this.
        known_term: u64;
        /// Or if its list of voters has a later version than this.
        known_voters_version: u64;
        max_wait_ms: u32;
    }
    AwaitControllerReply {
        /// The term in which this voter is active, or 0.
        active_term: u64;
        voters: super::VoterList;
    }

    RegisterBroker {
        id: BrokerId;
        cluster_id: Option<String>;
        incarnation: Uuid;
        /// The one for other nodes comes first.
        listeners: Vec<AdvertisedListener>;
        rack: Option<String>;
        /// From the clean-shutdown marker, if there was one.
        previous_epoch: BrokerEpoch;
        heartbeat_interval_ms: u32;
        features: Vec<FeatureRange>;
    }
    AdvertisedListener {
        name: String;
        address: Address;
    }
    RegisterBrokerReply {
        error: ErrorCode;
        error_message: Option<String>;
        cluster_id: String;
        epoch: BrokerEpoch;
    }

    Heartbeat {
        id: BrokerId;
        epoch: BrokerEpoch;
        /// How far the broker has acted on the metadata log.
        metadata_offset: u64;
        wants_shutdown: bool;
    }
    HeartbeatReply {
        error: ErrorCode;
        may_shut_down: bool;
    }

    /// A long poll for committed metadata.
    PullMetadata {
        id: BrokerId;
        /// The number of records that the broker has.
        offset: u64;
        max_wait_ms: u32;
    }
    PullMetadataReply {
        error: ErrorCode;
        /// A whole image, when the records from `offset` are no longer kept.
        snapshot: Option<Bytes>;
        batches: Vec<Bytes>;
    }

    AlterPartition {
        id: BrokerId;
        epoch: BrokerEpoch;
        proposals: Vec<IsrProposal>;
    }
    /// A compare-and-swap of one partition's ISR. It also reports the leader as recovered.
    #[derive(Eq)]
    IsrProposal {
        partition: PartitionId;
        leader_epoch: LeaderEpoch;
        partition_epoch: PartitionEpoch;
        isr: Vec<IsrMember>;
        /// Every member holds the whole log, and the leader appends no more in this epoch.
        is_drained: bool;
    }
    #[derive(Copy, Eq)]
    IsrMember {
        id: BrokerId;
        epoch: BrokerEpoch;
    }
    AlterPartitionReply {
        error: ErrorCode;
        /// One for each proposal, in order. The new state itself arrives as metadata.
        outcomes: Vec<ErrorCode>;
    }

    /// Replicas that can no longer vouch for their logs give up their seats. A controller from
    /// before this message closes the connection.
    Resign {
        id: BrokerId;
        epoch: BrokerEpoch;
        resignations: Vec<Resignation>;
    }
    #[derive(Copy, Eq)]
    Resignation {
        partition: PartitionId;
        /// The log is out of reach until the broker registers again. Otherwise it is damaged, and
        /// will be patched from its peers.
        is_offline: bool;
    }
    ResignReply {
        error: ErrorCode;
        /// One for each resignation, in order. `ELIGIBLE_LEADERS_NOT_AVAILABLE` says that a damaged
        /// replica keeps its seat, as no other could lead.
        outcomes: Vec<ErrorCode>;
        /// A broker that has reached this offset has seen the decisions.
        metadata_offset: u64;
    }

    AllocateProducerIds {
        id: BrokerId;
        epoch: BrokerEpoch;
    }
    ProducerIdBlock {
        error: ErrorCode;
        first: i64;
        count: i64;
    }

    /// A client's request that only the active controller can answer. Its sender is anonymous.
    Forward {
        api_key: i16;
        api_version: i16;
        body: Bytes;
    }
    /// The same where it matters who sent it.
    ForwardFor {
        /// Null for a request of the broker's own.
        principal: Option<String>;
        address: String;
        client_id: String;
        /// The broker has an authorizer, so a controller without one must not carry it out.
        is_guarded: bool;
        request: Forward;
    }
    ForwardReply {
        error: ErrorCode;
        body: Bytes;
        /// A broker that has reached this offset shows the request's effect.
        metadata_offset: u64;
    }
}
