package v1alpha1

import "encoding/json"

// A GPUPlan's long lists are each stored as one string of JSON. The API server
// checks and tracks every field of a list, which made a write ten times as slow,
// and a start can have to wait for that write.

// Bookings is a packed list.
type Bookings []Booking

// ExtensionLimits is a packed list.
type ExtensionLimits []ExtensionLimit

// Timelines is a packed list.
type Timelines []Timeline

// MarshalJSON implements json.Marshaler.
func (l Bookings) MarshalJSON() ([]byte, error) { return pack(l) }

// MarshalJSON implements json.Marshaler.
func (l ExtensionLimits) MarshalJSON() ([]byte, error) { return pack(l) }

// MarshalJSON implements json.Marshaler.
func (l Timelines) MarshalJSON() ([]byte, error) { return pack(l) }

// UnmarshalJSON implements json.Unmarshaler.
func (l *Bookings) UnmarshalJSON(data []byte) error { return unpack(data, (*[]Booking)(l)) }

// UnmarshalJSON implements json.Unmarshaler.
func (l *ExtensionLimits) UnmarshalJSON(data []byte) error {
	return unpack(data, (*[]ExtensionLimit)(l))
}

// UnmarshalJSON implements json.Unmarshaler.
func (l *Timelines) UnmarshalJSON(data []byte) error { return unpack(data, (*[]Timeline)(l)) }

func pack[T any](list []T) ([]byte, error) {
	text, err := json.Marshal(list)
	if err != nil {
		return nil, err
	}
	return json.Marshal(string(text))
}

func unpack[T any](data []byte, list *[]T) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	return json.Unmarshal([]byte(text), list)
}
