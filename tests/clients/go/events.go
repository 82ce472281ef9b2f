package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// event is one line of output.
type event struct {
	Event       string            `json:"event"`
	Object      string            `json:"object,omitempty"`
	Status      int               `json:"status,omitempty"`
	ContentType string            `json:"contentType,omitempty"`
	Message     string            `json:"message,omitempty"`
	Version     uint64            `json:"version,omitempty"`
	Data        map[string]string `json:"data,omitempty"`
	Write       string            `json:"write,omitempty"`
}

// describe makes an event that tells the ConfigMap's version and data too.
func describe(what string, object *corev1.ConfigMap) event {
	// The answer to a delete has no version.
	version, _ := strconv.ParseUint(object.ResourceVersion, 10, 64)
	return event{Event: what, Object: object.Namespace + "/" + object.Name, Version: version, Data: object.Data}
}

// emit prints the event in one write, so that lines from different goroutines do not mix.
func emit(e event) {
	line, err := json.Marshal(e)
	if err != nil {
		panic(err)
	}
	fmt.Println(string(line))
}

// readReporter reports each list and watch that the informer makes, which client-go itself does not expose.
type readReporter struct{ next http.RoundTripper }

func reportReads(next http.RoundTripper) http.RoundTripper { return readReporter{next} }

// RoundTrip implements http.RoundTripper.
func (r readReporter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil || request.Method != http.MethodGet || !strings.HasSuffix(request.URL.Path, "/configmaps") {
		return response, err
	}
	read := event{Event: "list", Status: response.StatusCode, ContentType: response.Header.Get("Content-Type")}
	switch query := request.URL.Query(); {
	case query.Has("continue"):
		read.Event = "page"
	case query.Get("sendInitialEvents") == "true":
		read.Event = "streaming-list"
	case query.Get("watch") == "true":
		read.Event = "watch"
	}
	emit(read)
	return response, nil
}
