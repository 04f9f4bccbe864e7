// What the pages read of the API. This file is outside web/, all of which is embedded and served.
// A field that Go may omit is optional here, unless the server always sets it.

/** What an element can hold. It is here since JSDoc cannot make an array of the type that it defines. */
export type Child = Node | string | number | false | null | undefined | Child[];

// The console's own answers, from the Go files beside this one.

export interface Standing {
  gateway: string;
  provider: boolean;
  ended?: undefined;
  user: string;
  clusters?: string[];
  ownsTokens?: boolean;
  ownsLogin?: boolean;
  expiresAt: string;
  credentials: string[];
  rights: Partial<Record<Offered, Reach>>;
  maxTokenSeconds: number;
}

/** Whose objects a right covers. */
export type Reach = 'all' | 'own';

/** What the pages offer. rights.go has the same list. */
export type Offered =
  | `${'list' | 'create' | 'delete'} ${'accesstokens' | 'passkeys'}`
  | `list ${'clusters' | 'grants' | 'approvals' | 'sessions' | 'recordings' | 'history' | 'users' | 'denyrules' | 'admissionpolicies'}`
  | `create ${'grants' | 'accessreviews' | 'resourceaccessreviews' | 'passkeytouches'}`
  | `get ${'recordings/cast' | 'history' | '/activity' | '/rule-matches'}`
  | 'delete sessions'
  | 'patch users';

/** The standing of someone who is not signed in. */
export interface Stranger {
  provider: boolean;
  ended?: string;
  /** Whether the session is still valid, and only a rate limit or an outage hides it. */
  temporary?: true;
  user?: undefined;
  ownsLogin?: undefined;
}

export interface Coverage {
  since: string;
  replicas: number;
  gaps?: string[];
}

export interface Activity extends Coverage {
  start: string;
  allowed: number[];
  refused: number[];
}

export interface RuleMatches extends Coverage {
  items: { kind: string; name: string; count: number; last: string }[];
}

export interface HistoryRow {
  time: string;
  open?: boolean;
  auditID: string;
  user: string;
  agent?: string;
  impersonatedUser?: string;
  source?: string;
  cluster?: string;
  service?: string;
  verb: string;
  resource?: string;
  subresource?: string;
  namespace?: string;
  name?: string;
  path?: string;
  uri: string;
  outcome: string;
  code: number;
  reason?: string;
  shown?: string;
  grants?: string[];
  approval?: string;
  recording?: string;
}

export interface HistoryPage {
  items: HistoryRow[];
  continue?: string;
  plot?: { start: string; stepSeconds: number; allowed: number[]; refused: number[] };
  notes?: string[];
}

export interface Right {
  user: string;
  group?: string;
  disabled?: boolean;
  cluster: string;
  namespace?: string;
  role: string;
  rules?: Rule[];
  binding: string;
  use: 'Used' | 'UsedByOthers' | 'Unused' | 'NotObserved';
  why?: string;
  lastUsed?: string;
  remove?: string[];
}

/** One line of a report. */
export interface HistoryMessage {
  error?: string;
  access?: Right;
  report?: { since?: string; notes?: string[]; unread?: string[] };
}

// Kubernetes' objects.

export interface Metadata {
  name: string;
  creationTimestamp: string;
}

export interface List<Item> {
  metadata?: { continue?: string };
  items: Item[] | null;
}

export interface Status {
  message?: string;
  details?: { causes?: Cause[] };
}

export interface Cause {
  field?: string;
  message?: string;
}

/** A PolicyRule, a ResourceRule or a NonResourceRule. */
export interface Rule {
  verbs: string[];
  apiGroups?: string[];
  resources?: string[];
  resourceNames?: string[];
  nonResourceURLs?: string[];
}

export interface Subject {
  kind: string;
  name: string;
  namespace?: string;
}

export interface UserInfo {
  username: string;
  groups?: string[];
  extra: { 'gatehouse.auth/credential': string[]; 'gatehouse.auth/scopes'?: string[] };
}

export interface SelfSubjectRulesReview {
  status: { resourceRules: Rule[] | null; nonResourceRules: Rule[] | null; evaluationError?: string };
}

// The gateway's objects, from api/v1.

export interface User {
  metadata: Metadata & { uid: string; annotations?: Record<string, string> };
  spec: { groups?: string[]; disabled?: boolean; identity?: { issuer: string; subject: string } };
  status?: { groups?: string[]; confirmedAt?: string; series?: string; refusal?: string };
}

/** Anything that a user holds at the gateway, as far as offboarding looks at it. */
export interface Holding {
  metadata: Metadata;
  status: object & { revoked?: boolean; expiresAt?: string; phase?: string };
}

interface RuleScope {
  subjects?: Subject[];
  exceptSubjects?: Subject[];
  clusters?: string[];
  clusterSelector?: Selector;
  namespaces?: string[];
  namespaceSelector?: Selector;
  mode?: 'Enforce' | 'Warn' | 'Audit';
}

export interface DenyRule {
  metadata: Metadata;
  spec: RuleScope & {
    rules: Rule[];
    effect?: 'Refuse' | 'Redact';
    message?: string;
    liftedByGrant?: boolean;
    unless?: {
      networks?: string[];
      hours?: { days?: string[]; from: string; to: string; timeZone: string }[];
      passkeyWithin?: string;
      approvers?: Approvers[];
    };
  };
}

export interface AdmissionPolicy {
  metadata: Metadata;
  spec: RuleScope & {
    rules: { apiGroups: string[]; resources: string[]; operations: string[] }[];
    validations?: { expression: string }[];
    webhook?: { url: string };
  };
}

export interface AccessToken {
  metadata: Metadata;
  spec: { description?: string; scopes?: string[]; clusters?: string[]; login?: boolean; agent?: string };
  status: { expiresAt: string; lastUsedAt?: string; login?: string };
}

/** An AccessToken in the answer that made it, which alone has its secret. */
export interface IssuedToken {
  metadata: Metadata;
  status: { token: string };
}

export type GrantPhase = 'Pending' | 'Active' | 'Denied' | 'Revoked' | 'Expired';
export type GrantAction = 'approve' | 'deny' | 'revoke';

export interface Grant {
  metadata: Metadata & { uid: string };
  spec: {
    user: string;
    cluster: string;
    namespace?: string;
    clusterWide?: boolean;
    role: string;
    roleKind: string;
    duration: string;
    reason: string;
    lasting?: boolean;
    onCall?: boolean;
  };
  status: {
    phase: GrantPhase;
    rules?: Rule[];
    lastingRights?: string[];
    expiresAt: string;
    steps?: GrantStep[];
    actions?: GrantAction[];
    votes?: Vote[];
    needed?: Approvers[];
    policies?: string[];
    passkeyRequired?: boolean;
  };
}

export interface Approvers {
  subjects: Subject[];
  count: number;
}

export interface Vote {
  by: string;
  at: string;
  comment?: string;
  passkey?: boolean;
}

export interface Selector {
  matchLabels?: Record<string, string>;
  matchExpressions?: { key: string; operator: string; values?: string[] }[];
}

export interface GrantPolicy {
  spec: {
    roles: string[];
    clusters?: string[];
    clusterSelector?: Selector;
    namespaces?: string[];
    namespaceSelector?: Selector;
    maxDuration: string;
  };
}

export type ApprovalPhase = 'Pending' | 'Approved' | 'Used' | 'Denied' | 'Outdated' | 'Expired';

export interface Approval {
  metadata: Metadata & { uid: string };
  spec: Omit<Session['status'], 'clientAddress'> & { takesInput?: boolean; rules?: string[]; needsOwner?: boolean };
  status: {
    phase: ApprovalPhase;
    expiresAt: string;
    votes?: Vote[];
    denial?: Vote;
    needed?: Approvers[];
    actions?: GrantAction[];
    passkeyRequired?: boolean;
    details?: string;
    detailsWithheld?: string;
  };
}

export interface Passkey {
  metadata: Metadata;
  spec: { description?: string };
  status: { host: string; synced?: boolean; lastUsedAt?: string };
}

export interface PasskeyChallenge {
  status: { state: string; options: string; creates?: boolean; about?: string };
}

export interface PasskeyProof {
  state: string;
  response: string;
}

export interface GrantStep {
  phase: GrantPhase;
  at: string;
  by?: string;
  comment?: string;
}

export interface GrantOffer {
  status: { clusters?: string[]; roles?: string[]; maxDuration: string; onCallRoles?: string[]; policies?: GrantPolicy[] };
}

export interface Action {
  verb: string;
  apiGroup?: string;
  resource?: string;
  subresource?: string;
  namespace?: string;
  name?: string;
  path?: string;
}

export interface Session {
  metadata: Metadata;
  status: {
    user: string;
    agent?: string;
    impersonatedUser?: string;
    credential: string;
    cluster: string;
    service?: string;
    action: Action;
    clientAddress: string;
  };
}

export interface Recording {
  metadata: Metadata;
  status: {
    session: Session['status'];
    container?: string;
    command?: string;
    grants?: string[];
    input?: boolean;
    bytes?: number;
    endedAt?: string;
    incomplete?: string;
    expiresAt?: string;
  };
}

export interface Cluster {
  metadata: Metadata & { labels?: Record<string, string> };
  spec?: { grants?: { enabled?: boolean } };
  status: {
    connected: boolean;
    message?: string;
    connectors?: number;
    lastSeen?: string;
    version?: string;
    mirrorAge?: string;
    access?: 'Granted' | 'Requestable';
    expiresAt?: string;
  };
}

export interface Allowance {
  subject: Subject;
  binding?: string;
  fleetBinding?: string;
  role?: string;
  rule?: Rule;
  refusedBy?: string;
  onlyWhen?: string;
  redactedBy?: string;
  exceptions?: { subject: Subject; refusedBy?: string; onlyWhen?: string; redactedBy?: string }[];
}

export interface AccessReview {
  spec: { cluster: string; action: Action; user: string };
  status: { allowed: boolean; reason: string; allowances?: Allowance[]; missing?: Rule; notes?: string[] };
}

export interface ResourceAccessReview {
  spec: { cluster: string; action: Action };
  status: { allowances: Allowance[]; related?: { action: Action; allowances: Allowance[] }[] };
}

// Which request has which answer.

export type Warned<Answer> = Answer & { warnings: string[] };

/** By method, and then by the path after /api/. */
export interface Answers {
  GET: {
    session: Standing | Stranger;
    'gatehouse/activity': Activity;
    'gatehouse/rule-matches': RuleMatches;
    [path: `gatehouse/apis/gatehouse.auth/v1/recordings/${string}`]: Recording;
    [path: `gatehouse/apis/gatehouse.auth/v1/approvals/${string}`]: Approval;
    [path: `clusters/${string}/api/v1/namespaces`]: { items: { metadata: { name: string } }[] };
  };
  POST: {
    'session/offer': { user: string };
    'session/link': { key: string };
    'session/start': { url: string; state: string; codeVerifier: string };
    'session/finish': { key: string };
    kubeconfig: { kubeconfig: string; expiresAt?: string };
    'gatehouse/apis/authentication.k8s.io/v1/selfsubjectreviews': { status: { userInfo: UserInfo } };
    [path: `clusters/${string}/apis/authorization.k8s.io/v1/selfsubjectrulesreviews`]: SelfSubjectRulesReview;
  };
  DELETE: {
    session: { warning: string };
  };
}

/** By the kind that is posted. */
export interface Created {
  AccessReview: AccessReview;
  AccessToken: IssuedToken;
  ApprovalDecision: Approval;
  Grant: Grant;
  GrantDecision: Grant;
  GrantOffer: GrantOffer;
  Passkey: Passkey;
  PasskeyChallenge: PasskeyChallenge;
  PasskeyTouch: object;
  ResourceAccessReview: ResourceAccessReview;
}

/** By resource. */
export interface Listed {
  accesstokens: AccessToken;
  admissionpolicies: AdmissionPolicy;
  approvals: Approval;
  certificates: Holding;
  clusters: Cluster;
  denyrules: DenyRule;
  grants: Grant;
  passkeys: Passkey;
  recordings: Recording;
  sessions: Session;
  sshkeys: Holding;
  users: User;
}
