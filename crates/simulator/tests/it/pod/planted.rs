//! A real fabric with defects planted between its stacks and their accelerators, for the checker to find.

use std::marker::PhantomData;
use std::rc::Rc;

use flitwise_base::transaction::{Access, EndpointId, Request, Response};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::anatomy::Stages;
use flitwise_protocol::{
    Capabilities, Counters, Fabric, Health, Host, LinkEnd, Order, PortCounters, PortFault, PortManagement, Stack,
    Transmission, Usage,
};
use flitwise_simulator::pod::{DynFabric, PodConfig, PodModel, PortConfig};

use crate::testing::TestPod;

/// The number of the request, and of the response, that each stack spoils.
const SPOILED: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    None,
    Lose,
    Duplicate,
    /// Holds a transaction back until the next one has passed.
    Reorder,
    CorruptData,
    /// Changes the address of a request.
    CorruptHeader,
}

/// The defects of a fabric, and the order that it claims to keep.
#[derive(Clone, Copy)]
pub struct Planted {
    pub request: Defect,
    pub response: Defect,
    pub order: Order,
}

/// Plants defects in a pod whose fabric is an `F`.
pub fn plant<F: Fabric>(pod: TestPod, planted: Planted) -> TestPod {
    let port = pod.pod.main().clone();
    let fabric = DynFabric::new(DefectiveFabric::<F> { inner: port.fabric, planted, fabric_type: PhantomData });
    let port =
        PortConfig { capabilities: fabric.capabilities.with_load_balancing(None), fabric: Rc::new(fabric), ..port };
    TestPod {
        model: PodModel::of::<DefectiveFabric<F>>(),
        pod: PodConfig::new(pod.pod.wiring, pod.pod.seed, vec![port], Vec::new()),
        ..pod
    }
}

struct DefectiveFabric<F> {
    inner: Rc<DynFabric>,
    planted: Planted,
    fabric_type: PhantomData<F>,
}

impl<F: Fabric> DefectiveFabric<F> {
    fn inner(&self) -> &F {
        self.inner.as_fabric()
    }
}

/// Applies a defect to one of the transactions that pass through it.
struct Injector<T> {
    defect: Defect,
    seen: u32,
    held: Option<T>,
}

impl<T: Clone> Injector<T> {
    fn new(defect: Defect) -> Self {
        Self { defect, seen: 0, held: None }
    }

    /// Returns what is delivered in the place of `item`.
    fn pass(&mut self, mut item: T, corrupt: impl Fn(&mut T, Defect)) -> Vec<T> {
        self.seen += 1;
        let defect = if self.seen == SPOILED { self.defect } else { Defect::None };
        match defect {
            Defect::None => std::iter::once(item).chain(self.held.take()).collect(),
            Defect::Lose => Vec::new(),
            Defect::Duplicate => vec![item.clone(), item],
            Defect::Reorder => {
                self.held = Some(item);
                Vec::new()
            }
            Defect::CorruptData | Defect::CorruptHeader => {
                corrupt(&mut item, defect);
                vec![item]
            }
        }
    }
}

struct DefectiveStack<S> {
    inner: S,
    requests: Injector<Request>,
    responses: Injector<Response>,
}

struct DefectiveHost<'a, H> {
    inner: &'a mut H,
    requests: &'a mut Injector<Request>,
    responses: &'a mut Injector<Response>,
}

impl<Packet, H: Host<Packet>> Host<Packet> for DefectiveHost<'_, H> {
    fn transmit(&mut self, port: usize, transmission: Transmission<Packet>) {
        self.inner.transmit(port, transmission);
    }

    fn abandon(&mut self, target: EndpointId) {
        self.inner.abandon(target);
    }

    fn request(&mut self, request: Request) {
        let corrupt = |request: &mut Request, defect| match defect {
            Defect::CorruptData => request.data.as_mut().unwrap()[5] ^= 0x10,
            _ => request.access.address ^= 1 << 30,
        };
        for request in self.requests.pass(request, corrupt) {
            self.inner.request(request);
        }
    }

    fn response(&mut self, response: Response) {
        let corrupt = |response: &mut Response, _| response.data.as_mut().unwrap()[5] ^= 0x10;
        for response in self.responses.pass(response, corrupt) {
            self.inner.response(response);
        }
    }
}

impl<Packet, S: Stack<Packet = Packet>> Stack for DefectiveStack<S> {
    type Packet = Packet;

    fn receive(&mut self, now: Time, port: usize, packet: Packet, host: &mut impl Host<Packet>) {
        let mut host = DefectiveHost { inner: host, requests: &mut self.requests, responses: &mut self.responses };
        self.inner.receive(now, port, packet, &mut host);
    }

    fn request(&mut self, now: Time, request: Request) {
        self.inner.request(now, request);
    }

    fn respond(&mut self, now: Time, access: &Access, response: Response) {
        self.inner.respond(now, access, response);
    }

    fn ready_at(&self) -> Time {
        self.inner.ready_at()
    }

    fn advance(&mut self, now: Time, host: &mut impl Host<Packet>) -> Time {
        self.inner.advance(now, host)
    }
}

impl<S: PortManagement> PortManagement for DefectiveStack<S> {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.inner.inject_fault(now, port, port_fault);
    }

    fn health(&self) -> Health {
        self.inner.health()
    }

    fn wind_down(&mut self, at: Time) {
        self.inner.wind_down(at);
    }

    fn count(&self, counters: &mut Counters) {
        self.inner.count(counters);
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.inner.port_counters()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.inner.audit(findings);
    }
}

impl<F: Fabric> Fabric for DefectiveFabric<F> {
    type Packet = F::Packet;
    type Stack = DefectiveStack<F::Stack>;
    type SwitchPort = F::SwitchPort;

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner().capabilities();
        for segmentation in &mut capabilities.segmentation {
            segmentation.order = self.planted.order;
        }
        capabilities
    }

    fn describe_port(&self) -> String {
        self.inner().describe_port()
    }

    fn stack(&self, id: EndpointId, links: Vec<LinkEnd>) -> Self::Stack {
        DefectiveStack {
            inner: self.inner().stack(id, links),
            requests: Injector::new(self.planted.request),
            responses: Injector::new(self.planted.response),
        }
    }

    fn switch_port(&self, link: LinkEnd) -> Self::SwitchPort {
        self.inner().switch_port(link)
    }

    fn stages(&self, propagation: Picos) -> Stages {
        self.inner().stages(propagation)
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.inner().periodic_usage(elapsed)
    }
}
