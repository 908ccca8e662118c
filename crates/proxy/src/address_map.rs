//! Maps each name that a run looks up to an address from the synthetic range, and back.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use policy::{Host, Name};

/// Bounds the memory that a run can make the supervisor use by looking up names.
const MAX_NAMES: usize = 65_536;

pub(crate) struct AddressMap {
    first: u32,
    capacity: usize,
    /// In the order of their addresses, each with whether it was connected to since the last sweep.
    assigned: Vec<(Name, bool)>,
    indices: HashMap<Name, usize>,
    sweep: usize,
}

impl AddressMap {
    pub(crate) fn new(range: Ipv4Net) -> Self {
        let capacity = (range.hostmask().to_bits() as usize - 1).min(MAX_NAMES);
        Self { first: range.network().to_bits() + 1, capacity, assigned: Vec::new(), indices: HashMap::new(), sweep: 0 }
    }

    pub(crate) fn address_of(&mut self, name: Name) -> Ipv4Addr {
        let index = self.indices.get(&name).copied().unwrap_or_else(|| self.assign(name));
        Ipv4Addr::from_bits(self.first + index as u32)
    }

    /// Once the range is full, an address that nobody has connected to lately is assigned anew. A client
    /// that kept it then reaches the door under the new name, and is judged by that.
    fn assign(&mut self, name: Name) -> usize {
        let mut index = self.assigned.len();
        if index < self.capacity {
            self.assigned.push((name.clone(), false));
        } else {
            loop {
                (index, self.sweep) = (self.sweep, (self.sweep + 1) % self.capacity);
                if !std::mem::take(&mut self.assigned[index].1) {
                    break;
                }
            }
            self.indices.remove(&std::mem::replace(&mut self.assigned[index].0, name.clone()));
        }
        self.indices.insert(name, index);
        index
    }

    /// The host that a client means by connecting to `address`.
    pub(crate) fn host_at(&mut self, address: IpAddr) -> Host {
        let IpAddr::V4(v4) = address else { return Host::Address(address) };
        match self.assigned.get_mut(v4.to_bits().wrapping_sub(self.first) as usize) {
            Some((name, connected)) => {
                *connected = true;
                Host::Name(name.clone())
            }
            None => Host::Address(address),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_range_takes_back_idle_addresses_and_spares_those_in_use() {
        let name = |text: String| Name::parse(&text).unwrap();
        let mut names = AddressMap::new("198.18.0.0/24".parse().unwrap());
        let (busy, idle) = (names.address_of(name("busy.test".into())), names.address_of(name("idle.test".into())));
        for n in 0..2000 {
            assert_eq!(names.host_at(busy.into()).to_string(), "busy.test");
            let address = names.address_of(name(format!("n{n}.test")));
            assert!((1..=254).contains(&address.octets()[3]), "{address}");
        }
        assert_ne!(names.host_at(idle.into()).to_string(), "idle.test");
        assert_eq!((names.assigned.len(), names.indices.len()), (254, 254));
    }
}
