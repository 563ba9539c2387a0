package socket

// A peer that has half-closed and one that has closed both send a FIN. Only a write tells them apart:
// the latter answers it with a reset. So a stream can send bytes early that it must send in any case.

// probeState is guarded by Stream.sendMu.
type probeState struct {
	text      string
	sentCount uint8
	// isPadding means that text may precede the next Send, and is not part of it.
	isPadding bool
}

// SetProbePrefix declares that the next Send starts with prefix, so that Probe may write it early.
func (s *Stream) SetProbePrefix(prefix string) {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	s.probe.text, s.probe.isPadding = prefix, false
}

// SetProbePadding declares that any start of padding may be written before the next Send.
func (s *Stream) SetProbePadding(padding string) {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	s.probe.text, s.probe.isPadding = padding, true
}

// Probe writes one more of the declared bytes, if there is one. If the peer has closed, Raw soon
// reports Disconnected.
func (s *Stream) Probe() {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	if p := &s.probe; int(p.sentCount) < len(p.text) {
		_, _ = s.Conn().Write([]byte{p.text[p.sentCount]}) // after a failure the next Send fails too
		p.sentCount++
	}
}

// endProbes returns how many bytes of the current Send have been written already.
func (s *Stream) endProbes() int {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	probe := s.probe
	s.probe = (probeState{})
	if probe.isPadding {
		return 0
	}
	return int(probe.sentCount)
}

// Cork sets MSG_MORE on later writes, so that the last bytes share a packet with the FIN of Close or CloseWrite.
func (s *Stream) Cork() {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	s.Raw.cork()
}
