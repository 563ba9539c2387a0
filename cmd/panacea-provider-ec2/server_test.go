package main

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A server is the part of EC2's Query API, version 2016-11-15, that the plug-in uses.
type server struct {
	mu        sync.Mutex
	instances []*instance
	// lostResponseCount is how many launches will succeed, but return an error response.
	lostResponseCount int
	// throttledCount is how many launches will be refused with RequestLimitExceeded.
	throttledCount int
}

type instance struct {
	ID          string `xml:"instanceId"`
	ClientToken string `xml:"clientToken"`
	State       string `xml:"instanceState>name"`
	Reason      string `xml:"stateReason>message,omitempty"`

	tags   map[string]string
	launch url.Values
}

type reservation struct {
	Instances []*instance `xml:"instancesSet>item"`
}

type response struct {
	XMLName      xml.Name
	Instances    []*instance   `xml:"instancesSet>item"`
	Reservations []reservation `xml:"reservationSet>item"`
	NextToken    string        `xml:"nextToken,omitempty"`
}

type apiError struct {
	XMLName xml.Name `xml:"Response"`
	Code    string   `xml:"Errors>Error>Code"`
	Message string   `xml:"Errors>Error>Message"`
	status  int
}

func newAPIError(code, message string) *apiError {
	return &apiError{Code: code, Message: message, status: http.StatusBadRequest}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	action := r.PostFormValue("Action")
	result := response{XMLName: xml.Name{Space: "http://ec2.amazonaws.com/doc/2016-11-15/", Local: action + "Response"}}
	var refused *apiError
	switch {
	case !strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/ec2/aws4_request") ||
		r.PostForm.Get("Version") != "2016-11-15":
		refused = newAPIError("AuthFailure", "the request is not signed for this region")
	case action == "RunInstances" && s.throttledCount > 0:
		s.throttledCount--
		refused = &apiError{Code: "RequestLimitExceeded", Message: "Request limit exceeded.", status: http.StatusServiceUnavailable}
	case action == "RunInstances":
		refused = s.runInstances(r.PostForm, &result)
	case action == "DescribeInstances":
		refused = s.describeInstances(r.PostForm, &result)
	case action == "TerminateInstances":
		refused = s.terminateInstances(r.PostForm)
	default:
		refused = newAPIError("InvalidAction", action)
	}
	w.Header().Set("Content-Type", "text/xml;charset=UTF-8")
	if refused != nil {
		w.WriteHeader(refused.status)
		_ = xml.NewEncoder(w).Encode(refused)
		return
	}
	_ = xml.NewEncoder(w).Encode(result)
}

// readList returns the members PREFIX.1SUFFIX, PREFIX.2SUFFIX and so on.
func readList(form url.Values, prefix, suffix string) (values []string) {
	for {
		key := fmt.Sprintf("%s.%d%s", prefix, len(values)+1, suffix)
		if !form.Has(key) {
			return values
		}
		values = append(values, form.Get(key))
	}
}

func (s *server) addInstance(i *instance) {
	i.ID = fmt.Sprintf("i-%017x", len(s.instances))
	s.instances = append(s.instances, i)
}

func (s *server) runInstances(form url.Values, result *response) *apiError {
	token := form.Get("ClientToken")
	switch {
	case form.Get("MinCount") != "1" || form.Get("MaxCount") != "1" ||
		len(token) > 64 || len(form.Get("UserData")) > 16<<10*4/3:
		return newAPIError("InvalidParameterValue", "a count, the client token or the user data")
	case form.Get("ImageId") != "ami-1234" && !form.Has("LaunchTemplate.LaunchTemplateName"):
		return newAPIError("InvalidAMIID.NotFound", "The image id does not exist")
	}
	known := slices.IndexFunc(s.instances, func(i *instance) bool { return i.ClientToken == token })
	if known < 0 {
		i := &instance{ClientToken: token, State: "pending", tags: map[string]string{}, launch: form}
		prefix := fmt.Sprintf("TagSpecification.%d.Tag", 1+slices.Index(readList(form, "TagSpecification", ".ResourceType"), "instance"))
		for n, key := range readList(form, prefix, ".Key") {
			i.tags[key] = readList(form, prefix, ".Value")[n]
		}
		known = len(s.instances)
		s.addInstance(i)
	}
	if s.lostResponseCount > 0 {
		s.lostResponseCount--
		return &apiError{Code: "InternalError", Message: "An internal error has occurred", status: http.StatusInternalServerError}
	}
	result.Instances = s.instances[known : known+1]
	return nil
}

// describeInstances looks at two instances a page, so that a page may be empty and yet not the last.
func (s *server) describeInstances(form url.Values, result *response) *apiError {
	first, _ := strconv.Atoi(form.Get("NextToken"))
	end := min(first+2, len(s.instances))
	if end < len(s.instances) {
		result.NextToken = strconv.Itoa(end)
	}
	for _, i := range s.instances[first:end] {
		matches := true
		for n, name := range readList(form, "Filter", ".Name") {
			value, known := map[string]string{"instance-state-name": i.State, "client-token": i.ClientToken}[name]
			if key, isTag := strings.CutPrefix(name, "tag:"); isTag {
				value = i.tags[key]
			} else if !known {
				return newAPIError("InvalidParameterValue", "The filter '"+name+"' is invalid")
			}
			matches = matches && slices.Contains(readList(form, fmt.Sprintf("Filter.%d.Value", n+1), ""), value)
		}
		if matches {
			result.Reservations = append(result.Reservations, reservation{[]*instance{i}})
		}
	}
	return nil
}

func (s *server) terminateInstances(form url.Values) *apiError {
	for _, id := range readList(form, "InstanceId", "") {
		n := slices.IndexFunc(s.instances, func(i *instance) bool { return i.ID == id })
		if n < 0 {
			return newAPIError("InvalidInstanceID.NotFound", id)
		}
		s.instances[n].State, s.instances[n].Reason = "shutting-down", "Client.UserInitiatedShutdown: User initiated shutdown"
	}
	return nil
}

// forEachInstance visits the unterminated instances that have a Name tag, and counts them.
func (s *server) forEachInstance(name string, visit func(*instance)) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, i := range s.instances {
		if i.tags["Name"] == name && i.State != "shutting-down" {
			visit(i)
			n++
		}
	}
	return n
}
