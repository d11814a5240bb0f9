//! A classic group, to and from its one record.

use protocol::messages::GroupProtocol;

use super::{Classic, Member, Phase};
use crate::consumer::Consumer;
use crate::embedded::{CONSUMER, encode_assignment};
use crate::stored::{Key, StoredClassic, StoredClassicMember};
use crate::{Name, Step};

pub(super) const KEY: Key<'static> = Key::Classic;

impl Classic {
    pub(super) fn to_stored(&self) -> StoredClassic {
        let members = self.members.iter().map(|(id, member)| StoredClassicMember {
            id: id.to_string(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            session_timeout_ms: member.session_timeout_ms,
            subscription: member.metadata(self.protocol.as_deref()),
            assignment: member.assignment.clone(),
        });
        StoredClassic {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.as_deref().filter(|_| self.phase != Phase::Joining).map(Into::into),
            changed_ms: self.changed_ms,
            members: members.collect(),
        }
    }

    pub fn delete_record(&self, step: &mut Step<'_>) {
        if self.is_stored {
            step.out.journal.delete(&self.id, KEY);
        }
    }

    pub fn restore(id: &Name, stored: StoredClassic, step: &mut Step<'_>) -> Self {
        let mut group = Self {
            generation: stored.generation,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol,
            changed_ms: stored.changed_ms,
            is_stored: true,
            ..Self::new(id)
        };
        for member in stored.members {
            let name = group.protocol.clone().unwrap_or_default();
            let restored = Member {
                instance_id: member.instance_id,
                client_id: member.client_id,
                client_host: member.client_host,
                session_timeout_ms: member.session_timeout_ms,
                rebalance_timeout_ms: member.rebalance_timeout_ms,
                protocols: vec![GroupProtocol { name, metadata: member.subscription }],
                assignment: member.assignment,
                expires_ms: step.after(member.session_timeout_ms),
                ..Default::default()
            };
            group.phase = Phase::Stable;
            group.insert(member.id.into(), restored);
        }
        match stored.leader.filter(|leader| group.members.contains_key(&**leader)) {
            _ if group.members.len() > step.config.max_classic_size => {
                group.rebalance(|| "it has more members than group.max.size".to_owned(), step);
            }
            Some(leader) => group.leader = Some(leader.into()),
            None if group.members.is_empty() => {}
            None => group.begin_joining(step),
        }
        group
    }

    /// Takes over a consumer group in which every member speaks the classic protocol.
    pub fn succeed(consumer: &Consumer, step: &mut Step<'_>) -> Self {
        let mut group = Self {
            phase: Phase::Stable,
            protocol_type: CONSUMER.to_owned(),
            changed_ms: step.wall_ms,
            is_stored: true,
            ..Self::new(&consumer.id)
        };
        for (id, member) in &consumer.members {
            let (profile, holding) = (&member.profile, &member.holding);
            let terms = profile.classic.0.clone().unwrap_or_default();
            let subscription = terms.protocols.first().map_or(&[][..], |it| &it.metadata);
            let assigned = holding.assigned.keys().copied();
            let converted = Member {
                instance_id: profile.instance_id.clone(),
                client_id: profile.client_id.clone(),
                client_host: profile.client_host.clone(),
                session_timeout_ms: terms.session_timeout_ms,
                rebalance_timeout_ms: profile.rebalance_timeout_ms,
                assignment: encode_assignment(assigned, subscription, step.image),
                protocols: terms.protocols,
                expires_ms: step.after(terms.session_timeout_ms),
                ..Default::default()
            };
            group.generation = group.generation.max(holding.epoch);
            group.insert(id.clone(), converted);
        }
        group.protocol = group.choose_protocol();
        // Even if all is assigned: no member yet knows that it leads, and must watch the topics.
        group.begin_joining(step);
        step.out.journal.put(&group.id, KEY, &group.to_stored());
        group
    }
}
