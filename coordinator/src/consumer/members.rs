//! Members come, change and go, and the group's counts follow.

use protocol::{ErrorCode, Refusal};

use super::target::write_target;
use super::{Consumer, Holding, Member};
use crate::classic::reason;
use crate::stored::{Key, Profile};
use crate::{Name, Step};

/// The place in the group that a request is for.
pub(super) enum Seat {
    Own(Name),
    New(Name),
    /// A static member's new process takes over from the old one.
    Inherited {
        from: Name,
        id: Name,
    },
}

impl Seat {
    /// The member that has it now.
    pub fn holder(&self) -> Option<&Name> {
        match self {
            Self::Own(id) | Self::Inherited { from: id, .. } => Some(id),
            Self::New(_) => None,
        }
    }
}

/// For one more member.
pub fn check_room(member_count: usize, step: &Step<'_>) -> Result<(), Refusal> {
    let most = step.config.max_consumer_size;
    if member_count < most {
        return Ok(());
    }
    let why = format!("The group has its most members, {most}.");
    Err(ErrorCode::GROUP_MAX_SIZE_REACHED.because(why))
}

impl Consumer {
    /// A member's id, if the instance id that came with it is still its own.
    pub(super) fn identify(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<(&Name, &Member), Refusal> {
        let unknown =
            |what| ErrorCode::UNKNOWN_MEMBER_ID.because(format!("The group has no {what}."));
        if let Some(instance_id) = instance_id {
            let holder = self.instances.get(instance_id);
            let holder = holder.ok_or_else(|| unknown(format!("instance {instance_id}")))?;
            if **holder != *member_id {
                let why = format!("Member {holder} has taken over instance {instance_id}.");
                return Err(ErrorCode::FENCED_INSTANCE_ID.because(why));
            }
        }
        self.members.get_key_value(member_id).ok_or_else(|| unknown(format!("member {member_id}")))
    }

    /// For a member that joins, and takes no other's place.
    pub(super) fn seat_for(&self, id: Name, step: &Step<'_>) -> Result<Seat, Refusal> {
        match self.members.contains_key(&id) {
            true => Ok(Seat::Own(id)),
            false => check_room(self.members.len(), step).map(|()| Seat::New(id)),
        }
    }

    /// Puts a member in its place, and raises the epoch if the target has to change.
    pub(super) fn take_seat(&mut self, seat: Seat, profile: Profile, step: &mut Step<'_>) -> Name {
        let old = seat.holder().and_then(|id| self.members.get(id)).map(|it| &it.profile);
        let cause = match old {
            None => Some("joins"),
            Some(old) if old.topic_names != profile.topic_names => Some("changes its topics"),
            Some(old) if old.topic_regex != profile.topic_regex => Some("changes its pattern"),
            Some(old) if old.assignor != profile.assignor => Some("asks for another assignor"),
            Some(_) => None,
        };
        let (id, member) = match seat {
            Seat::New(id) => (id, Member::default()),
            Seat::Own(id) => {
                let member = self.take(&id).unwrap_or_default();
                (id, member)
            }
            Seat::Inherited { from, id } => {
                let old = self.remove(&from, step).unwrap_or_default();
                let (holding, place) = (old.holding.kept_for_return(0), old.place);
                let heir = Member { target: old.target, holding, place, ..Default::default() };
                write_target(&self.id, &id, &heir.target, step);
                (id, heir)
            }
        };
        step.out.journal.put(&self.id, Key::Profile { member: &id }, &profile);
        self.insert(id.clone(), Member { profile: profile.into(), ..member });
        if let Some(cause) = cause {
            self.raise_epoch(&reason(&id, cause, &None), step);
        }
        id
    }

    pub(super) fn insert(&mut self, id: Name, member: Member) {
        let Member { profile, holding, .. } = &member;
        self.subscriptions.add(profile);
        self.instances.extend(profile.instance_id.clone().map(|instance| (instance, id.clone())));
        profile.assignor.iter().for_each(|name| self.votes.add(name));
        if let Some(terms) = &profile.classic.0 {
            self.classic_count += 1;
            terms.protocols.iter().for_each(|it| self.classic_support.add(&it.name));
        }
        self.count_in(holding);
        self.members.insert(id, member);
    }

    fn take(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        let Member { profile, holding, .. } = &member;
        self.subscriptions.remove(profile);
        if let Some(instance_id) = &profile.instance_id {
            self.instances.remove(instance_id);
        }
        profile.assignor.iter().for_each(|name| self.votes.remove(name));
        if let Some(terms) = &profile.classic.0 {
            self.classic_count -= 1;
            terms.protocols.iter().for_each(|it| self.classic_support.remove(&it.name));
        }
        self.count_out(holding);
        Some(member)
    }

    /// With its records. The caller raises the epoch.
    pub(super) fn remove(&mut self, id: &str, step: &mut Step<'_>) -> Option<Member> {
        let member = self.take(id)?;
        self.deadlines.cancel(id);
        self.delete_member_records(id, step);
        Some(member)
    }

    pub(super) fn hold(&mut self, id: &Name, holding: Holding, step: &mut Step<'_>) {
        step.out.journal.put(&self.id, Key::Holding { member: id }, &holding.to_stored());
        let Some(mut member) = self.members.remove(id) else { return };
        self.count_out(&member.holding);
        self.count_in(&holding);
        member.holding = holding;
        self.members.insert(id.clone(), member);
    }

    fn count_in(&mut self, holding: &Holding) {
        self.held.extend(holding.partitions());
        self.settled_count += usize::from(holding.is_settled_at(self.target_epoch));
    }

    fn count_out(&mut self, holding: &Holding) {
        for partition in holding.partitions() {
            self.held.remove(&partition);
        }
        self.settled_count -= usize::from(holding.is_settled_at(self.target_epoch));
    }
}
