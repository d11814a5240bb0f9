//! Request and reply headers, and what ties a request to its reply.

use bytes::Bytes;

use crate::Refusal;
use crate::messages::ApiVersionsRequest;
use crate::wire::{DecodeError, Frame, MAX_ELEMENTS, Reader, Wire, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Api {
    pub name: &'static str,
    pub key: i16,
    pub oldest: i16,
    pub newest: i16,
    pub first_flexible: i16,
}

impl Api {
    pub fn serves(&self, version: i16) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }

    pub fn reader(&self, version: i16, bytes: Bytes) -> Reader {
        Reader::new(bytes, version, version >= self.first_flexible)
    }

    pub fn writer(&self, version: i16) -> Writer {
        Writer::new(version, version >= self.first_flexible)
    }

    /// A request's or a reply's body alone, to travel inside another message.
    pub fn encode(&self, version: i16, body: &impl Wire) -> Bytes {
        let mut to = self.writer(version);
        to.write(body);
        to.into_bytes()
    }

    /// A client reads the reply to ApiVersions before it knows what the broker speaks.
    fn reply_header_has_tags(&self, version: i16) -> bool {
        version >= self.first_flexible && self.key != ApiVersionsRequest::API.key
    }
}

pub trait Request: Wire + Send + Sync + 'static {
    const API: Api;
    type Reply: Wire + Send + 'static;
}

/// A client's request that only the active controller can answer. A broker forwards it.
pub trait Admin: Request + Clone {
    /// The reply when the request as a whole fails.
    fn refused(&self, refusal: &Refusal) -> Self::Reply;

    /// How long the client waits, or 0 if it does not say.
    fn timeout_ms(&self) -> i32 {
        0
    }
}

/// Ends a dispatch table with the [`Admin`] requests that a broker forwards as they come. Brokers and
/// controllers both take them from here, so that none is advertised and then refused.
#[macro_export]
macro_rules! with_forwarded_apis {
    ($table:ident! { $($rows:tt)* }) => {
        $table! {
            $($rows)*
            $crate::messages::CreatePartitionsRequest,
            $crate::messages::AlterConfigsRequest,
            $crate::messages::EditConfigsRequest,
            $crate::messages::ElectLeadersRequest,
            $crate::messages::ReassignRequest,
            $crate::messages::ListReassignmentsRequest,
            $crate::messages::UpdateFeaturesRequest,
            $crate::messages::UnregisterBrokerRequest,
            $crate::messages::DescribeQuorumRequest,
            $crate::messages::AddRaftVoterRequest,
            $crate::messages::RemoveRaftVoterRequest,
            $crate::messages::CreateAclsRequest,
            $crate::messages::DeleteAclsRequest,
            $crate::messages::AlterUsersRequest,
            $crate::messages::AlterQuotasRequest;
        }
    };
}

/// The start of a request, which is the same in every version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl RequestHeader {
    /// Splits a frame, without its size, into the header and what [`Self::body`] takes.
    pub fn parse(frame: Bytes) -> Result<(Self, Bytes), DecodeError> {
        let mut from = Reader::new(frame, 0, false);
        let header =
            Self { key: from.read()?, version: from.read()?, correlation_id: from.read()? };
        let client_id_bytes: i16 = from.read()?;
        from.skip(usize::try_from(client_id_bytes).unwrap_or(0))?;
        Ok((header, from.into_rest()))
    }

    /// The client id in a frame that [`Self::parse`] takes. It is empty if there is none.
    pub fn client_id(frame: &[u8]) -> &[u8] {
        let Some(([.., high, low], rest)) = frame.split_first_chunk::<10>() else { return &[] };
        let length = usize::try_from(i16::from_be_bytes([*high, *low])).unwrap_or(0);
        rest.get(..length).unwrap_or_default()
    }

    pub fn body<R: Request>(&self, rest: Bytes) -> Result<R, DecodeError> {
        self.body_within(rest, MAX_ELEMENTS).map(|(request, _)| request)
    }

    /// Like [`Self::body`] with a limit of one's own. Also gives how many elements there were.
    pub fn body_within<R: Request>(
        &self,
        rest: Bytes,
        max_elements: usize,
    ) -> Result<(R, usize), DecodeError> {
        let mut from = R::API.reader(self.version, rest);
        from.elements_left = max_elements;
        from.tagged_fields(|_, _| Ok(()))?;
        Ok((from.read()?, max_elements - from.elements_left))
    }
}

pub fn encode_request<R: Request>(request: &R, version: i16, correlation_id: i32) -> Frame {
    encode_request_from("", request, version, correlation_id)
}

/// A client id that is too long for the wire is cut.
pub fn encode_request_from<R: Request>(
    client_id: &str,
    request: &R,
    version: i16,
    correlation_id: i32,
) -> Frame {
    let client_id = &client_id[..client_id.floor_char_boundary(i16::MAX as usize)];
    let mut to = R::API.writer(version);
    to.write(&0i32);
    to.write(&R::API.key);
    to.write(&version);
    to.write(&correlation_id);
    to.write(&(client_id.len() as i16));
    client_id.bytes().for_each(|byte| to.write(&(byte as i8)));
    if to.flexible {
        to.varint(0);
    }
    to.write(request);
    to.into_frame()
}

pub fn encode_reply<R: Request>(header: RequestHeader, reply: &R::Reply) -> Frame {
    let mut to = R::API.writer(header.version);
    to.write(&0i32);
    to.write(&header.correlation_id);
    if R::API.reply_header_has_tags(header.version) {
        to.varint(0);
    }
    to.write(reply);
    to.into_frame()
}

/// Reads a frame, without its size, as a correlation id and a reply.
pub fn decode_reply<R: Request>(
    frame: Bytes,
    version: i16,
) -> Result<(i32, R::Reply), DecodeError> {
    let mut from = R::API.reader(version, frame);
    let correlation_id = from.read()?;
    if R::API.reply_header_has_tags(version) {
        from.tagged_fields(|_, _| Ok(()))?;
    }
    Ok((correlation_id, from.read()?))
}
